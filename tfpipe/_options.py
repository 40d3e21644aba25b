"""Checks for options, so that every refusal names the option, its value and what is allowed."""

import numbers
from collections.abc import Collection
from typing import Any

_LARGEST = 2**62


def integer(name: str, value: Any, minimum: int, maximum: int = _LARGEST) -> int:
    """Returns `value` as a Python int. NumPy integers pass; floats and bools do not."""
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise ValueError(f"{name}={value!r} is not allowed: use an integer of at least {minimum}.")
    if int(value) > maximum:
        raise ValueError(f"{name}={value!r} is too large: the limit is {maximum:,}.")
    return int(value)


def choice(name: str, value: Any, allowed: Collection[Any]) -> None:
    if value not in tuple(allowed):
        raise ValueError(f"{name}={value!r} is not allowed: use one of {', '.join(map(repr, allowed))}.")


def settle(options: object, **values: Any) -> None:
    """Stores checked values on a frozen dataclass, from its `__post_init__`."""
    for name, value in values.items():
        object.__setattr__(options, name, value)
