"""One site. SUBJECT says which cache it has."""

import os

SUBJECT = os.environ["SUBJECT"]
_REDIS = f"{os.environ['REDIS_URL']}/{os.environ.get('REDIS_DATABASE', '0')}"

DATABASES = {
    "default": {
        "ENGINE": "mycache.django" if SUBJECT == "mycache" else "django.db.backends.mysql",
        "MYCACHE_URL": os.environ["REDIS_URL"],
        "NAME": SUBJECT,
        "USER": "blog",
        "PASSWORD": "demo",
        "HOST": "127.0.0.1",
        "PORT": os.environ["MYSQL_PORT"],
        "CONN_MAX_AGE": None,
    }
}
INSTALLED_APPS = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions", "blog"]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
ROOT_URLCONF = "blog.urls"
ALLOWED_HOSTS = ["testserver"]
SECRET_KEY = "benchmark"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

if SUBJECT.startswith("cacheops"):
    INSTALLED_APPS.append("cacheops")
    CACHEOPS_REDIS = _REDIS
    # The query for a session has the time in it, so caching it would only cost.
    CACHEOPS = {name: {"ops": "all", "timeout": 3600} for name in ["auth.*", "blog.*"]}
if SUBJECT.endswith("cached_db"):
    CACHES = {"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": _REDIS}}
    SESSION_ENGINE = "django.contrib.sessions.backends.cached_db"
