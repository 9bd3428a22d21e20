"""The library's errors, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InstanceError(ValueError):
    """An instance cannot be read. The message names the place, the value and the cause."""


class InvalidDecisionError(ValueError):
    """A decision breaks a rule of its instance, or misreports itself."""


def did_you_mean(word: object, known: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing if no known word is near."""
    by_folded = {name.casefold(): name for name in known}
    near = get_close_matches(str(word).casefold(), by_folded, n=1)
    return f" (did you mean {by_folded[near[0]]!r}?)" if near else ""
