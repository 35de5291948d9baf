"""What new connections with the same settings are like. All threads of a process share it."""

import functools
from typing import Any

from mycache.django.profile import Profile
from mycache.django.statements import Kind, classify

_RESULT_OPTIONS = ("conv", "cursorclass", "use_unicode")


class Target:
    def __init__(self, unfit_option: str | None) -> None:
        #: One of `OPTIONS` whose effect on results cannot be checked.
        self.unfit_option = unfit_option
        self.profile: Profile | None = None


def target_of(settings: dict[str, Any]) -> Target:
    """Django's test runner changes the settings in place, so a target must not be kept for an alias."""
    options = settings["OPTIONS"]
    unfit = next((name for name in _RESULT_OPTIONS if name in options), None)
    if (command := options.get("init_command")) and classify(command).kind not in (Kind.SETTING, Kind.NEUTRAL):
        unfit = "init_command"
    return _shared(unfit, settings["HOST"], settings["PORT"], settings["USER"], settings["NAME"], repr(options))


@functools.lru_cache(maxsize=256)
def _shared(unfit_option: str | None, *_key: object) -> Target:
    return Target(unfit_option)
