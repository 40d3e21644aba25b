"""Pickles of arrays, read without running anything that they name.

Every allowed name, NumPy's included, is given an inert stand-in that only records its arguments and state. `array`
then builds a NumPy array from what was recorded, so neither chumpy nor SciPy is needed.
"""

import functools
import io
import math
import pickle
import re
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

from tfpipe.formats.limits import MAX_ASSEMBLED_BYTES, MAX_INFLATION, Malformed, check_shape

# By top-level package, because NumPy and SciPy have moved these between modules.
_ALLOWED = {
    "numpy": {"_reconstruct", "_frombuffer", "ndarray", "matrix", "dtype", "scalar"},
    "scipy": {"csc_matrix", "csr_matrix", "coo_matrix", "csc_array", "csr_array", "coo_array"},
    "_codecs": {"encode"},
    **{module: {"object", "set", "frozenset", "bytes"} for module in ("builtins", "__builtin__")},
}
_ERRORS = (pickle.PickleError, struct.error, EOFError, LookupError, AttributeError, TypeError, ValueError)
_EXHAUSTED = (OverflowError, MemoryError, RecursionError)
MAX_TUPLE_DEPTH = 100


class _Inert:
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> "_Inert":
        made = super().__new__(cls)
        made.arguments = arguments
        return made

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _weighing(load: Callable[[Any], None]) -> Callable[[Any], None]:
    """Hashing a key goes through every tuple in it, shared or not, and on the C stack, which can overflow."""

    def load_and_weigh(self: Any) -> None:
        load(self)
        made = self.stack[-1]
        inner = [self.tuples[id(each)] for each in made if id(each) in self.tuples]
        items, depth = len(made) + sum(each[0] for each in inner), 1 + max((each[1] for each in inner), default=0)
        if depth > MAX_TUPLE_DEPTH or items > MAX_INFLATION * self.size:
            raise Malformed("the pickle's tuples are nested or repeated past the limit: it is damaged")
        # The tuple is kept, so that nothing else gets its id.
        self.tuples[id(made)] = items, depth, made

    return load_and_weigh


def _load_bytearray(self: Any) -> None:
    """Reads before it allocates, unlike the original."""
    self.append(bytearray(self.read(struct.unpack("<Q", self.read(8))[0])))


# The Python version, because the C one allocates whatever a damaged file asks for.
class _Unpickler(pickle._Unpickler):
    dispatch = pickle._Unpickler.dispatch | {
        pickle.BYTEARRAY8[0]: _load_bytearray,
        **{
            code: _weighing(pickle._Unpickler.dispatch[code])
            for code in pickle.TUPLE + pickle.TUPLE1 + pickle.TUPLE2 + pickle.TUPLE3
        },
    }

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="latin1")
        self.size = len(data)
        self.tuples: dict[int, tuple[int, int, tuple[Any, ...]]] = {}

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
        return _Unpickler(data).load()
    except Malformed:
        raise
    except (*_ERRORS, *_EXHAUSTED) as error:
        raise Malformed(f"the pickle is truncated or damaged ({type(error).__name__}: {error})") from None


def array(value: Any, name: str) -> np.ndarray:
    """Returns the numbers of a NumPy, chumpy or sparse array from `decode`. `name` is for the error."""
    try:
        with np.errstate(all="ignore"):
            return _array(value, {})
    except (*_ERRORS, *_EXHAUSTED) as error:
        raise Malformed(f"{name} is not an array of numbers ({error}). Use an .npz file") from None


def item(value: Any) -> Any:
    """Returns the one object in an array from `decode`, which is how NumPy saves a dict."""
    (found,) = value.state[-1]
    return found


def _array(value: Any, built: dict[int, np.ndarray]) -> np.ndarray:
    """A pickle may refer to one part many times, and to that many times again. `built` has each part by its id."""
    if isinstance(value, int | float):
        return np.array(value, float if abs(value) >= 2**64 or value < -(2**63) else None)
    if id(value) not in built:
        built[id(value)] = _build(value, functools.partial(_array, built=built))
        check_shape(built[id(value)].shape)
    return built[id(value)]


def _build(value: Any, part: Callable[[Any], np.ndarray]) -> np.ndarray:
    kind = type(value).__name__
    if isinstance(value, list | tuple):
        first = part(value[0]) if value else np.empty(0)
        _check_assembled(len(value) * max(first.nbytes, 8))
        parts = []
        for each in map(part, value):
            if each.shape != first.shape:
                raise ValueError("its parts differ in shape")
            parts.append(each)
        return np.array(parts)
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
        return part(value.state["x"])
    if kind == "Select":
        chosen = part(value.state["a"]).ravel()[part(value.state["idxs"])]
        return chosen.reshape(value.state.get("preferred_shape") or chosen.shape)
    if kind[:4] in ("csc_", "csr_", "coo_"):
        return _dense(kind[:3], value.state, part)
    raise TypeError(f"it is a {kind}")


def _numbers(content: Any, described: _Inert) -> np.ndarray:
    code = described.arguments[0]
    if not re.fullmatch(r"[biuf]\d\d?", code):
        raise TypeError(f"its type is {code[:20]!r}")
    dtype = np.dtype(code).newbyteorder(described.state[1])
    # Python 2's bytes arrive as text, and Python 3 writes text to be encoded for the protocols of that time.
    if isinstance(content, _Inert):
        content = content.arguments[0] if content.arguments else b""
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, dtype)


def _check_assembled(size: int) -> None:
    if size > MAX_ASSEMBLED_BYTES:
        raise ValueError(f"it would have {size:,} bytes, and the limit is {MAX_ASSEMBLED_BYTES:,}")


def _dense(layout: str, state: dict[str, Any], part: Callable[[Any], np.ndarray]) -> np.ndarray:
    shape = tuple(int(part(size)) for size in state.get("_shape") or state["shape"])
    _check_assembled(8 * math.prod(shape))
    if layout == "coo":
        places = tuple(map(part, state.get("coords") or (state["row"], state["col"])))
    else:
        indices = part(state["indices"])
        lines = np.searchsorted(part(state["indptr"]), np.arange(len(indices)), "right") - 1
        places = (indices, lines) if layout == "csc" else (lines, indices)
    dense = np.zeros(shape)
    np.add.at(dense, places, part(state["data"]))
    return dense
