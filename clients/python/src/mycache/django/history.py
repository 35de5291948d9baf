"""What the statements so far have done to one MySQL connection."""

from mycache.django.profile import Profile
from mycache.django.statements import Kind, Statement
from mycache.django.target import Target


class History:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._has_own_settings = False
        self._own_profile: Profile | None = None
        self._has_begun = False
        self._has_locks = False
        self._is_unknown = False
        self._has_written = False

    @property
    def allows_cache(self) -> bool:
        return not (self._has_begun or self._has_locks or self._is_unknown)

    @property
    def profile(self) -> Profile | None:
        profile = self._own_profile if self._has_own_settings else self.target.profile
        return profile if profile and profile.is_current else None

    def keep_profile(self, profile: Profile) -> None:
        if self._has_own_settings:
            self._own_profile = profile
        else:
            self.target.profile = profile

    def record(self, statement: Statement, succeeded: bool, autocommit: bool) -> bool:
        """Tells whether the statement may have committed a write. One that failed may have been done in part."""
        self._has_written |= statement.may_write
        match statement.kind:
            case Kind.SELECT | Kind.CHANGE | Kind.NEUTRAL:
                return statement.may_write and autocommit
            case Kind.SETTING:
                self._has_own_settings, self._own_profile = True, None
            case Kind.BEGIN:
                self._has_begun = True
            case Kind.END if succeeded:
                self._has_begun = False
            case Kind.LOCK:
                self._has_locks = True
            case Kind.UNLOCK if succeeded:
                self._has_locks = False
            case Kind.UNKNOWN:
                self._is_unknown = True
        return self._has_written

    def end_transaction(self) -> None:
        self._has_begun = False

    def take_written(self) -> bool:
        """Tells whether there may have been a write since the last call."""
        has_written, self._has_written = self._has_written, False
        return has_written
