"""Every kind of client, behind one synchronous interface."""

import asyncio
import threading

import redis
import redis.asyncio

import mycache
import mycache.asyncio

# redis-py 8 would give up after five seconds, which a busy machine can take.
PATIENT = {"socket_timeout": 60, "socket_connect_timeout": 60}
LOOP = asyncio.new_event_loop()
threading.Thread(target=LOOP.run_forever, daemon=True).start()


def run(coroutine):
    return asyncio.run_coroutine_threadsafe(coroutine, LOOP).result(60)


def connect(library, topology, port, **options):
    options = PATIENT | options
    if topology == "sentinel":
        return library.Sentinel([("127.0.0.1", port)], **PATIENT).master_for("main", **options)
    return (library.RedisCluster if topology == "cluster" else library.Redis)(host="127.0.0.1", port=port, **options)


class Synchronous:
    def __init__(self, topology, port, **options):
        self.client = connect(redis, topology, port, **options)
        self.cache = mycache.Mycache(self.client)

    def __getattr__(self, name):
        return getattr(self.cache, name)

    def together(self, reads):
        """Takes each read as its method's name and arguments. Gives results and exceptions."""
        with self.cache.batch() as batch:
            pending = [getattr(batch, name)(*arguments) for name, *arguments in reads]
        outcomes = []
        for read in pending:
            try:
                outcomes.append(read.result())
            except redis.RedisError as error:
                outcomes.append(error)
        return outcomes

    def close(self):
        self.client.close()


class Asynchronous:
    def __init__(self, topology, port, **options):
        self.client = connect(redis.asyncio, topology, port, **options)
        self.cache = mycache.asyncio.Mycache(self.client)

    def __getattr__(self, name):
        return lambda *arguments, **options: run(getattr(self.cache, name)(*arguments, **options))

    def together(self, reads):
        async def gather():
            calls = [getattr(self.cache, name)(*arguments) for name, *arguments in reads]
            return await asyncio.gather(*calls, return_exceptions=True)

        return run(gather())

    def close(self):
        run(self.client.aclose())
