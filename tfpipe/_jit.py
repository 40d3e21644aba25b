"""The one way in which tfpipe compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def jit(function: _Function) -> _Function:
    """Compiles on first call, keeps the result on disk, and runs without the GIL."""
    return cast(_Function, numba.njit(function, nogil=True, cache=True, error_model="numpy"))
