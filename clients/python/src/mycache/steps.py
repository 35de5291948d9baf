"""What `router` and `shards` ask a client to do.

They do no I/O. Each of their procedures is a generator that yields a step, and is sent its reply or thrown its error.
"""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, TypeVar

from redis import exceptions

T = TypeVar("T")
# One of redis-py's two ClusterNode classes, or None outside a cluster.
Node = Any


@dataclass(slots=True)
class Send:
    """Sends commands on one connection, and gives the reply to the last."""

    node: Node
    commands: list[list[bytes]]
    # The client sets this before it sends anything.
    has_connected: bool = False

    def may_leave_replies(self, error: BaseException) -> bool:
        """Whether the connection has to be closed after this error, lest its next user get a reply of this step."""
        return len(self.commands) > 1 or not isinstance(error, exceptions.ResponseError)


class Refresh:
    """Has the cluster's client read again which node has which slots."""


Steps = Generator[Send | Refresh, Any, T]
