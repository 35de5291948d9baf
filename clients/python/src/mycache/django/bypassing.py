"""Sends the reads of a block of code to MySQL."""

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from asgiref.sync import iscoroutinefunction

Function = TypeVar("Function", bound=Callable[..., Any])

_depth = ContextVar("mycache_bypass", default=0)


def is_bypassed() -> bool:
    return _depth.get() > 0


class bypass:
    """Use it as `with bypass():`, or as `@bypass()` on a function or a coroutine function.

    It applies to the current thread or task, on every alias. Writes still show in the next cached read.
    """

    def __enter__(self) -> None:
        _depth.set(_depth.get() + 1)

    def __exit__(self, *_: object) -> None:
        # A generator may leave the block in another context than the one in which it entered.
        _depth.set(max(_depth.get() - 1, 0))

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            with self:
                return function(*args, **kwargs)

        async def call_async(*args: Any, **kwargs: Any) -> Any:
            with self:
                return await function(*args, **kwargs)

        # Unlike that of `inspect`, this test knows what `as_view()` and `sync_to_async` give.
        wrapper = call_async if iscoroutinefunction(function) else call
        return cast(Function, functools.wraps(function)(wrapper))
