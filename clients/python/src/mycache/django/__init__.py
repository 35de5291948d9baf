"""A Django database backend: the stock MySQL one, with reads served by mycache.

`base.DatabaseWrapper` decides for each statement whether the cache may answer, and `cache.Cache` talks to Redis.
Whenever the cache cannot give exactly what MySQL would, the statement goes to MySQL.
"""

from mycache.django.bypassing import bypass

__all__ = ["bypass"]
