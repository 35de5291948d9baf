"""The module's errors."""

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
# It takes ERR off too, and leaves these. The rest of an ERR may also start with capitals, as in "FIELDS takes a count".
_OTHER_CODES = {
    *("BADID", "NOCOLUMN", "NOINDEX", "NOQUERY", "NOTABLE", "OVERLOADED", "WOULDBLOCK"),
    *("MYSQLDOWN", "MYSQLERR", "MYSQLTIMEOUT"),
    *("BUSY", "DENIED", "MISCONF", "NOREPLICAS", "REDIRECT", "UNBLOCKED", "WRONGTYPE"),
}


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
    first = text.partition(" ")[0]
    # Later versions of redis-py say what the code was.
    has_code = first in _OTHER_CODES or first == getattr(error, "status_code", None)
    return MycacheError(text if has_code else f"ERR {text}")
