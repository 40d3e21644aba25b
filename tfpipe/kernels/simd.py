"""Machine operations that Numba lacks, in LLVM's portable form. Only the two for big-endian words check bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE_BYTES = 64
_INT32 = ir.IntType(32)


def _element(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _store_past_the_cache(builder: Any, values: Any, target: Any, align: int = LINE_BYTES) -> None:
    store = builder.store(values, target, align=align)
    store.set_metadata("nontemporal", builder.module.add_metadata([_INT32(1)]))


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Asks for `array[index]` to be brought into the cache. An index past the end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_element(context, builder, array, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, second_level, data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [address, for_reading, second_level, data])
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@intrinsic
def line_cells(_: Any, array: Any) -> Any:
    """Returns how many of an array's values a cache line holds. Unlike `itemsize`, the compiler knows it."""
    count = LINE_BYTES * 8 // array.dtype.bitwidth
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def drain_line(_: Any, out: Any, counts: Any, index: Any, limit: Any) -> Any:
    """Moves uint8 `counts` from `index` on into the cache line at `out[index]`, and zeroes them.

    The store bypasses the cache, so the line's old content is never fetched from memory. `out[index]`
    must start a line. Counts above the uint8 `limit` become it.
    """
    lanes = LINE_BYTES * 8 // out.dtype.bitwidth

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        narrow = ir.VectorType(ir.IntType(8), lanes)
        wide = ir.VectorType(context.get_data_type(out.dtype), lanes)
        source = _element(context, builder, counts, arguments[1], arguments[2])
        source = builder.bitcast(source, narrow.as_pointer())
        values = builder.load(source, align=1)
        builder.store(ir.Constant(narrow, None), source, align=1)
        largest = builder.insert_element(ir.Constant(narrow, None), arguments[3], _INT32(0))
        largest = builder.shuffle_vector(largest, largest, ir.Constant(ir.VectorType(_INT32, lanes), None))
        values = builder.select(builder.icmp_unsigned(">", values, largest), largest, values)
        if isinstance(out.dtype, types.Float):
            values = builder.uitofp(values, wide)
        elif out.dtype.bitwidth > 8:
            values = builder.zext(values, wide)
        target = builder.bitcast(_element(context, builder, out, arguments[0], arguments[2]), wide.as_pointer())
        _store_past_the_cache(builder, values, target)
        return context.get_dummy_value()

    return types.void(out, counts, types.intp, types.uint8), generate


@intrinsic
def copy(_: Any, out: Any, at: Any, values: Any, start: Any, count: Any) -> Any:
    """Does `out[at : at + count] = values[start : start + count]` with the C library's `memcpy`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        target, source = (
            _element(context, builder, out, *arguments[:2]),
            _element(context, builder, values, *arguments[2:4]),
        )
        cgutils.raw_memcpy(builder, target, source, arguments[4], out.dtype.bitwidth // 8)
        return context.get_dummy_value()

    return types.void(out, types.intp, values, types.intp, types.intp), generate


@intrinsic
def stream_line(_: Any, out: Any, at: Any, values: Any, start: Any) -> Any:
    """Copies from `values[start]` into the cache line that `out[at]` must start. Like `drain_line`, past the cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        line = ir.VectorType(ir.IntType(64), LINE_BYTES // 8).as_pointer()
        source = builder.bitcast(_element(context, builder, values, *arguments[2:]), line)
        target = builder.bitcast(_element(context, builder, out, *arguments[:2]), line)
        _store_past_the_cache(builder, builder.load(source, align=1), target)
        return context.get_dummy_value()

    return types.void(out, types.intp, values, types.intp), generate


@intrinsic
def stream_word(_: Any, out: Any, at: Any, value: Any) -> Any:
    """Sets a uint64 past the cache. It is fast for words in a row, which the processor joins into whole lines."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        _store_past_the_cache(builder, arguments[2], _element(context, builder, out, *arguments[:2]), align=8)
        return context.get_dummy_value()

    return types.void(out, types.intp, types.uint64), generate


@intrinsic
def load_pair(_: Any, array: Any, index: Any) -> Any:
    """Returns two neighbours in the flattened array. LLVM would make slower vector gathers of two loads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pair = ir.VectorType(context.get_data_type(array.dtype), 2)
        both = builder.load(builder.bitcast(_element(context, builder, array, *arguments), pair.as_pointer()), align=1)
        return context.make_tuple(
            builder, signature.return_type, [builder.extract_element(both, _INT32(i)) for i in (0, 1)]
        )

    return types.UniTuple(array.dtype, 2)(array, types.intp), generate


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Returns `left * right + addend` in their own type: Numba's operators widen integers, and do not fuse floats."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(addend, types.Float):
            kind = ir.FunctionType(arguments[2].type, [arguments[2].type] * 3)
            return builder.call(builder.module.declare_intrinsic("llvm.fmuladd", [arguments[2].type], kind), arguments)
        return builder.add(builder.mul(arguments[0], arguments[1]), arguments[2])

    return addend(addend, addend, addend), generate


@intrinsic
def rarely(_: Any, condition: Any) -> Any:
    """Returns `condition`, and moves the code that depends on it out of the usual path."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bit = ir.IntType(1)
        expect = cgutils.get_or_insert_function(builder.module, ir.FunctionType(bit, [bit, bit]), "llvm.expect.i1")
        return builder.call(expect, [arguments[0], bit(0)])

    return types.boolean(types.boolean), generate


@intrinsic
def fence(_: Any) -> Any:
    """Makes the stores that went past the cache visible to other threads."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.fence("seq_cst")
        return context.get_dummy_value()

    return types.void(), generate


def _word(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    """Raises IndexError unless all eight bytes are inside, because a user's file decides `index`."""
    size, seven = context.make_array(array_type)(context, builder, array).nitems, index.type(7)
    starts = builder.select(builder.icmp_signed(">", size, seven), builder.sub(size, seven), index.type(0))
    # Unsigned, so that one comparison also catches a negative index.
    with builder.if_then(builder.icmp_unsigned(">=", index, starts), likely=False):
        context.call_conv.return_user_exc(builder, IndexError, ("a word is out of bounds",))
    return builder.bitcast(_element(context, builder, array_type, array, index), ir.IntType(64).as_pointer())


@intrinsic
def read_big_endian(_: Any, array: Any, index: Any) -> Any:
    """Returns the eight bytes of a uint8 array from `index` on, as a uint64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bswap(builder.load(_word(context, builder, array, *arguments), align=1))

    return types.uint64(array, types.intp), generate


@intrinsic
def write_big_endian(_: Any, array: Any, index: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(builder.bswap(arguments[2]), _word(context, builder, array, *arguments[:2]), align=1)
        return context.get_dummy_value()

    return types.void(array, types.intp, types.uint64), generate


@intrinsic
def private(_: Any, record: Any) -> Any:
    """Returns a copy of a record on the stack. No store can then change it, so a loop reads its fields only once."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        own = cgutils.alloca_once(builder, context.get_data_type(record))
        cgutils.raw_memcpy(builder, own, arguments[0], context.get_constant(types.intp, record.size), 1)
        return own

    return record(record), generate
