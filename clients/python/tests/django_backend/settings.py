import os

if os.environ["DRIVER"] == "PyMySQL":
    import pymysql

    pymysql.install_as_MySQLdb()

from MySQLdb.constants import CLIENT

# PyMySQL takes several statements in one call only with this flag.
OPTIONS = {"client_flag": CLIENT.FOUND_ROWS | CLIENT.MULTI_STATEMENTS}
_MYSQL = {"NAME": "py", "USER": "root", "HOST": os.environ["MYSQL_SOCKET"], "OPTIONS": OPTIONS}
DATABASES = {
    "default": {"ENGINE": "mycache.django", "MYCACHE_URL": os.environ.get("MYCACHE_URL"), **_MYSQL},
    "stock": {"ENGINE": "django.db.backends.mysql", "TEST": {"MIRROR": "default"}, **_MYSQL},
}
INSTALLED_APPS = [f"django.contrib.{app}" for app in ["admin", "auth", "contenttypes", "sessions", "messages"]]
INSTALLED_APPS += ["shop"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
_PROCESSORS = ["template.context_processors.request", "contrib.auth.context_processors.auth"]
_PROCESSORS += ["contrib.messages.context_processors.messages"]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {"context_processors": [f"django.{name}" for name in _PROCESSORS]},
    }
]
ROOT_URLCONF = "shop.urls"
STATIC_URL = "/static/"
ALLOWED_HOSTS = ["testserver"]
SECRET_KEY = "tests"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
TIME_ZONE = "Europe/Paris"
