"""Pickles of arrays, read without running anything that they name.

Every allowed name, NumPy's included, is given an inert stand-in that only records its arguments and state. `array`
then builds a NumPy array from what was recorded, so neither chumpy nor SciPy is needed.
"""

import io
import math
import pickle
import struct
from typing import Any

import numpy as np

from tfpipe.formats.limits import MAX_MOTION_BYTES, Malformed, check_size

# By top-level package, because NumPy and SciPy have moved these between modules.
_ALLOWED = {
    "numpy": {"_reconstruct", "_frombuffer", "ndarray", "matrix", "dtype", "scalar"},
    "scipy": {"csc_matrix", "csr_matrix", "coo_matrix", "csc_array", "csr_array", "coo_array"},
    "_codecs": {"encode"},
    **{module: {"object", "set", "frozenset", "bytes"} for module in ("builtins", "__builtin__")},
}
_ERRORS = (pickle.PickleError, struct.error, EOFError, LookupError, AttributeError, TypeError, ValueError)
_EXHAUSTED = (OverflowError, MemoryError, RecursionError)


class _Inert:
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "_Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state


# The Python version, because the C one allocates whatever a damaged file asks for.
class _Unpickler(pickle._Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        if package in ("copyreg", "copy_reg") and name == "_reconstructor":
            return lambda cls, *_: _Inert.__new__(cls)
        if package != "chumpy" and name not in _ALLOWED.get(package, ()):
            raise Malformed(f"its pickle names {module}.{name}, which is never loaded. Save plain arrays, as .npz")
        return type(name, (_Inert,), {})


def decode(data: bytes) -> Any:
    """Returns the pickled value. Pass each array in it to `array`."""
    try:
        return _Unpickler(io.BytesIO(data), encoding="latin1").load()
    except Malformed:
        raise
    except (*_ERRORS, *_EXHAUSTED) as error:
        raise Malformed(f"the pickle is truncated or damaged ({type(error).__name__}: {error})") from None


def array(value: Any, name: str) -> np.ndarray:
    """Returns the numbers of a NumPy, chumpy or sparse array from `decode`. `name` is for the error."""
    try:
        return _array(value)
    except (*_ERRORS, *_EXHAUSTED) as error:
        raise Malformed(f"{name} is not an array of numbers ({error}). Use an .npz file") from None


def _array(value: Any) -> np.ndarray:
    kind = type(value).__name__
    if isinstance(value, int | float):
        return np.array(value)
    if isinstance(value, list | tuple):
        return np.array([_array(each) for each in value])
    if not isinstance(value, _Inert):
        raise TypeError(f"it is a {kind}")
    if kind == "_reconstruct":
        shape, dtype, fortran, content = value.state[-4:]
        return _numbers(content, dtype).reshape(shape, order="F" if fortran else "C")
    if kind == "_frombuffer":
        content, dtype, shape, order = value.arguments
        return _numbers(content, dtype).reshape(shape, order=order)
    if kind == "scalar":
        return _numbers(value.arguments[1], value.arguments[0]).reshape(())
    if kind == "Ch":
        return _array(value.state["x"])
    if kind == "Select":
        chosen = _array(value.state["a"]).ravel()[_array(value.state["idxs"])]
        return chosen.reshape(value.state.get("preferred_shape") or chosen.shape)
    if kind[:4] in ("csc_", "csr_", "coo_"):
        return _dense(kind[:3], value.state)
    raise TypeError(f"it is a {kind}")


def _numbers(content: Any, described: _Inert) -> np.ndarray:
    dtype = np.dtype(str(described.arguments[0])).newbyteorder(described.state[1])
    if dtype.kind not in "biuf":
        raise TypeError(f"its type is {dtype}")
    # Python 2's bytes arrive as text, and Python 3 writes text to be encoded for the protocols of that time.
    if isinstance(content, _Inert):
        content = content.arguments[0] if content.arguments else b""
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, dtype)


def _dense(layout: str, state: dict[str, Any]) -> np.ndarray:
    shape = tuple(int(_array(size)) for size in state.get("_shape") or state["shape"])
    check_size(8 * math.prod(shape), MAX_MOTION_BYTES, "the matrix")
    if layout == "coo":
        places = tuple(map(_array, state.get("coords") or (state["row"], state["col"])))
    else:
        indices = _array(state["indices"])
        lines = np.searchsorted(_array(state["indptr"]), np.arange(len(indices)), "right") - 1
        places = (indices, lines) if layout == "csc" else (lines, indices)
    dense = np.zeros(shape)
    np.add.at(dense, places, _array(state["data"]))
    return dense
