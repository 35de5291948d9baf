from django.db import models


class Author(models.Model):
    name = models.CharField(max_length=40, db_index=True)


class Tag(models.Model):
    name = models.CharField(max_length=40)


class Book(models.Model):
    author = models.ForeignKey(Author, models.CASCADE, related_name="books")
    tags = models.ManyToManyField(Tag)
    title = models.CharField(max_length=40)
    price = models.DecimalField(max_digits=8, decimal_places=2, default=0)


class Novel(Book):
    pass


class Everything(models.Model):
    big = models.BigIntegerField(null=True)
    unsigned = models.PositiveBigIntegerField(null=True)
    small = models.SmallIntegerField(null=True)
    flag = models.BooleanField(null=True)
    real = models.FloatField(null=True)
    money = models.DecimalField(max_digits=30, decimal_places=10, null=True)
    name = models.CharField(max_length=60, null=True)
    exact = models.CharField(max_length=60, null=True, db_collation="utf8mb4_bin")
    text = models.TextField(null=True)
    data = models.BinaryField(null=True)
    day = models.DateField(null=True)
    moment = models.DateTimeField(null=True)
    clock = models.TimeField(null=True)
    length = models.DurationField(null=True)
    uuid = models.UUIDField(null=True)
    document = models.JSONField(null=True)
    address = models.GenericIPAddressField(null=True)
    file = models.FileField(null=True)
    twice = models.GeneratedField(expression=models.F("small") * 2, output_field=models.IntegerField(), db_persist=True)
