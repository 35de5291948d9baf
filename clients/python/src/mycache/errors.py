"""The module's errors."""

import re

from redis import exceptions

# redis-py takes these codes off the message, and raises a class for each. A subclass comes before its base.
_CODES_OF_CLASSES = (
    (exceptions.MovedError, "MOVED"),
    (exceptions.AskError, "ASK"),
    (exceptions.MasterDownError, "MASTERDOWN"),
    (exceptions.ClusterDownError, "CLUSTERDOWN"),
    (exceptions.ClusterCrossSlotError, "CROSSSLOT"),
    (exceptions.TryAgainError, "TRYAGAIN"),
    (exceptions.NoPermissionError, "NOPERM"),
    (exceptions.ReadOnlyError, "READONLY"),
    (exceptions.OutOfMemoryError, "OOM"),
    (exceptions.BusyLoadingError, "LOADING"),
)
# It takes ERR off too, and leaves the codes that it does not know.
_OTHER_CODE = re.compile(r"[A-Z]{4,} ")


class MycacheError(exceptions.ResponseError):
    """An error reply. `code` is its first word, such as `NOTABLE` or `MYSQLTIMEOUT`."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.code = text.partition(" ")[0]


def from_reply(error: exceptions.RedisError) -> MycacheError:
    """Takes what redis-py made of an error reply, and puts back the code that it removed."""
    text = str(error)
    for kind, code in _CODES_OF_CLASSES:
        if isinstance(error, kind):
            return MycacheError(f"{code} {text}")
    return MycacheError(text if _OTHER_CODE.match(text) else f"ERR {text}")
