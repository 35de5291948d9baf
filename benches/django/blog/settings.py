"""One site. SUBJECT says which cache it has."""

import os

SUBJECT, _REDIS = os.environ["SUBJECT"], os.environ["REDIS_URL"]

DATABASES = {
    "default": {
        "ENGINE": "mycache.django" if SUBJECT.startswith("mycache") else "django.db.backends.mysql",
        "MYCACHE_URL": _REDIS,
        "NAME": "blog",
        "USER": "blog",
        "PASSWORD": "demo",
        "HOST": "127.0.0.1",
        "PORT": os.environ["MYSQL_PORT"],
        "CONN_MAX_AGE": 0 if os.environ.get("RECONNECT") else None,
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
