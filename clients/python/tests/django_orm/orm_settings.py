"""Settings for Django's own test suite. See scripts/django-orm."""

import os

DATABASES = {
    alias: {
        "ENGINE": os.environ["ENGINE"],
        "MYCACHE_URL": os.environ["MYCACHE_URL"],
        "NAME": alias,
        "USER": "root",
        "HOST": os.environ["MYSQL_SOCKET"],
        "TEST": {"CHARSET": "utf8mb4"},
    }
    for alias in ["default", "other"]
}
SECRET_KEY = "tests"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
USE_TZ = False
TEST_RUNNER = "orm_runner.Runner"
