"""The one way in which tfpipe compiles a function."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])


def jit(function: _Function) -> _Function:
    """Compiles on first call, keeps the result on disk, and runs without the GIL."""
    return cast(_Function, numba.njit(function, nogil=True, cache=True, error_model="numpy"))


def inlined(function: _Function) -> _Function:
    """For a part of a `jit` function's inner loop, where a call would cost as much as the work."""
    return cast(_Function, numba.njit(function, forceinline=True, error_model="numpy", _nrt=False))
