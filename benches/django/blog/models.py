from __future__ import annotations

from django.contrib.auth.models import User
from django.db import models


class Tag(models.Model):
    name: models.CharField[str, str] = models.CharField(max_length=40)


class Post(models.Model):
    author: models.ForeignKey[User, User] = models.ForeignKey(User, models.CASCADE)
    tags: models.ManyToManyField[Tag, models.Model] = models.ManyToManyField(Tag)
    title: models.CharField[str, str] = models.CharField(max_length=100)
    body: models.TextField[str, str] = models.TextField()
    published: models.DateTimeField[str, str] = models.DateTimeField(auto_now_add=True)


class Comment(models.Model):
    post: models.ForeignKey[Post, Post] = models.ForeignKey(Post, models.CASCADE)
    author: models.ForeignKey[User, User] = models.ForeignKey(User, models.CASCADE)
    text: models.TextField[str, str] = models.TextField()
