"""Checks on the options that users pass."""

import difflib
from collections.abc import Collection
from numbers import Integral


def check_choice(name: str, given: object, choices: Collection[str]) -> None:
    """Refuse an unknown option, suggesting the nearest known one."""
    if isinstance(given, str) and given in choices:
        return
    near = difflib.get_close_matches(str(given).lower(), choices, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise ValueError(f"{name}={given!r} is not one of {', '.join(map(repr, choices))}.{hint}")


def check_count(name: str, given: object, minimum: int = 1) -> int:
    """Return `given` as an int, refusing anything but a whole number of at least `minimum`."""
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < minimum:
        raise ValueError(f"{name}={given!r} must be a whole number of at least {minimum}.")
    return int(given)


def check_switch(name: str, given: object) -> bool:
    """Refuse anything but a truth value: the text "false" would switch an option on."""
    if given not in (True, False):
        raise ValueError(f"{name}={given!r} must be True or False.")
    return bool(given)
