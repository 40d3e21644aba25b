"""Cuts a region of blocks out of a baseline JPEG's entropy code, so that a decoder works on those alone.

The code cannot be entered halfway, but stepping over it is several times quicker than decoding it. The blocks that are
wanted are copied bit for bit. Only each row's first DC values are coded anew, as they are differences to a neighbour
that is gone. A unit is what T.81 calls an MCU.

A user's file decides the indices here, so every access is checked.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from tfpipe._jit import inlined_checked, jit_checked
from tfpipe.kernels.simd import rarely, read_big_endian, write_big_endian

_BITS, _MORE_BITS = 12, 4
# A table has up to 256 longer codes, of which at least two share their first 12 bits. Page 0 stays empty.
_PAGES = 129
# The most that one block can take, and so how far past the end a damaged one can read.
_SLACK = 512
# A step is its bits, then from bit 8 the coefficients that it covers, then whether it ends the block.
_ENDS = 1 << 15
# One that covers too much is never taken, which sends a long code the slow way.
_NO_STEP = 127 << 8
_u = np.uint64
# Numba compiles a function once more for each plain number that it is given.
_variable = cast(Callable[[int], int], np.int64)


class HuffmanTables(NamedTuple):
    """By class (DC, AC) and number, in the forms that `cut` needs.

    Attributes:
        first: uint16 `[8, N]`: for the next 12 bits, the code's length times 256 plus its symbol. For a longer code
            it is the number of a page, after those 4096 entries, that has the same for the 4 bits that follow.
        steps: uint16 `[8, 4096]`: all AC symbols whose codes lie within those bits, as one step.
        words: int64 `[8, 256]`: for each symbol, its length times 65536 plus its code, or 0 if it has none.
    """

    first: np.ndarray
    steps: np.ndarray
    words: np.ndarray


def huffman_tables(tables: bytes) -> HuffmanTables | None:
    """Takes the contents of all DHT segments, and returns None if they are not valid."""
    # A scan may name a table that the file lacks, and steps of zero would never leave its first block.
    steps = np.full((8, 1 << _BITS), _NO_STEP, np.uint16)
    first = np.zeros((8, (1 << _BITS) + (_PAGES << _MORE_BITS)), np.uint16)
    made = HuffmanTables(first, steps, np.zeros((8, 256), np.int64))
    return made if _fill(np.frombuffer(tables, np.uint8), *made) else None


@jit_checked
def _fill(tables: np.ndarray, first: np.ndarray, steps: np.ndarray, words: np.ndarray) -> bool:
    at = 0
    while at < len(tables):
        if at + 17 > len(tables) or tables[at] & 0xEC or at + 17 + tables[at + 1 : at + 17].sum() > len(tables):
            return False
        table, counts, word = (tables[at] >> 4) * 4 + (tables[at] & 3), tables[at + 1 : at + 17], 0
        at += 17
        first[table], words[table], pages = 0, 0, 0
        for length in range(1, 17):
            for symbol in tables[at : at + counts[length - 1]]:
                if word >> length or words[table, symbol] or (table < 4 and symbol > 15):
                    return False
                words[table, symbol] = length << 16 | word
                start, spare = word << max(_BITS - length, 0), _BITS - length
                if length > _BITS:
                    prefix, spare = word >> length - _BITS, 16 - length
                    pages += not first[table, prefix]
                    first[table, prefix], start = pages, _on_page(pages, word << spare)
                first[table, start : start + (1 << spare)] = length << 8 | symbol
                word += 1
            at, word = at + counts[length - 1], word << 1
        for bits in range(1 << _BITS if table >= 4 else 0):
            step = 0
            # A step stops at the block's end, or once it covers a whole block.
            while (step & 255) < _BITS and step < 64 << 8:
                found = first[table, bits << (step & 255) & (1 << _BITS) - 1]
                if found < 256 or (step & 255) + (found >> 8) > _BITS:
                    break
                step += _step(found)
            steps[table, bits] = step if step else _NO_STEP
    return True


@inlined_checked
def _step(found: int) -> int:
    run, size = found >> 4 & 15, found & 15
    return (found >> 8) + size + (run + 1 << 8 if size or run == 15 else 1 << 8 | _ENDS)


@inlined_checked
def _on_page(page: int, sixteen_bits: int) -> int:
    return (1 << _BITS) + (page << _MORE_BITS) + (sixteen_bits & (1 << _MORE_BITS) - 1)


@inlined_checked
def _symbol(first: np.ndarray, table: int, bits: np.uint64) -> int:
    """Returns the next code's length times 256 plus its symbol, or 0 if the bits are no code."""
    found = np.int64(first[_u(table), bits >> _u(64 - _BITS)])
    if rarely(found < 256):
        found = np.int64(first[_u(table), _u(_on_page(found, np.int64(bits >> _u(48))))])  # type: ignore[arg-type, index]
    return found  # type: ignore[return-value]


@jit_checked
def cut(
    scan: np.ndarray,
    tables: HuffmanTables,
    blocks: np.ndarray,
    across: int,
    region: tuple[int, int, int, int],
    needed: np.ndarray,
) -> np.ndarray:
    """Returns the entropy code of some units, or nothing if it is damaged or its tables lack a code that is needed.

    Args:
        scan: uint8, the file from the start of its entropy code.
        blocks: int64 `[K, 3]`: the component, DC table and AC table of each block in a unit.
        across: the units in a row of the picture.
        region: the left, top, right and bottom to keep, in units.
        needed: int64 `[R, 2]`: for each row of the picture, the first unit that matters and the end. The region's
            other units become plain, which is quicker to decode.
    """
    left, top, right, bottom = region
    data, size = _unstuffed(scan)
    plain, plain_bits = _plain_unit(tables.words, blocks)
    # Each row's new DC values take up to four bytes a component more than the old. A plain unit takes up to seven.
    out = np.zeros(size + (16 + 7 * (right - left)) * (bottom - top) + _SLACK, np.uint8)
    values, last = np.zeros(4, np.int64), np.zeros(4, np.int64)
    position, written, passed, one = _variable(0), _variable(0), 0, _variable(1)
    for row in range(top, bottom):
        begin = min(max(needed[row, 0], left), right - 1) if plain_bits else left
        end = max(min(needed[row, 1], right), begin + 1) if plain_bits else right
        position = _skip(data, size, position, tables, blocks, row * across + begin - passed, values)
        for _ in range(left, begin):
            written = _put(out, written, plain, plain_bits)
        for block in range(len(blocks)):
            component, table = blocks[block, 0], blocks[block, 1]
            start, position = position, _skip(data, size, position, tables, blocks[block : block + 1], one, values)
            if position < 0:
                return out[:0]
            if block == 0 or blocks[block - 1, 0] != component:
                old = _symbol(tables.first, table, _peek(data, start))
                start += (old >> 8) + (old & 15)
                difference, length = values[component] - last[component], 0
                while abs(difference) >> length:
                    length += 1
                word = tables.words[table, length] if length < 16 else 0
                if not word:
                    return out[:0]
                extra = difference - (difference < 0) & (1 << length) - 1
                written = _put(out, written, _u((word & 0xFFFF) << length | extra), (word >> 16) + length)
            written = _copy(data, start, position, out, written)
        start, position = position, _skip(data, size, position, tables, blocks, end - begin - 1, values)
        if position < 0:
            return out[:0]
        written, passed = _copy(data, start, position, out, written), row * across + end
        for _ in range(end, right):
            written = _put(out, written, plain, plain_bits)
        for component in range(len(last)):
            last[component] = values[component]
    if _skip(data, size, position, tables, blocks, bottom * across - passed, values) < 0:
        return out[:0]
    return _stuffed(out, _put(out, written, _u(127), 7) // 8)


@inlined_checked
def _plain_unit(words: np.ndarray, blocks: np.ndarray) -> tuple[np.uint64, int]:
    """Returns the code of a unit without any change of colour, and its length: 0 if there is none within 56 bits."""
    code, length = 0, 0
    for block in range(len(blocks)):
        # Symbol 0 is no difference in a DC table, and the block's end in an AC table.
        for word in (words[blocks[block, 1], 0], words[blocks[block, 2], 0]):
            code, length = code << (word >> 16) | word & 0xFFFF, length + (word >> 16)
            if not word or length > 56:
                return _u(0), 0
    return _u(code), length


@inlined_checked
def _skip(
    data: np.ndarray,
    size: int,
    position: int,
    tables: HuffmanTables,
    blocks: np.ndarray,
    units: int,
    values: np.ndarray,
) -> int:
    """Steps over some units from a bit's position, adds up their DC `values`, and returns the new position or -1."""
    first, steps, _ = tables
    for _unit in range(units):
        for block in range(len(blocks)):
            if not 0 <= position <= 8 * size:
                return -1
            bits, ac = _peek(data, position), blocks[block, 2]
            found = _symbol(first, blocks[block, 1], bits)
            if not found:
                return -1
            length = found & 15
            extra = np.int64(bits << _u(found >> 8) >> _u(1) >> _u(63 - length))
            values[blocks[block, 0]] += extra - ((1 << length) - 1 if 2 * extra < 1 << length else 0)
            used, covered = (found >> 8) + length, 1
            while covered < 64:
                # The next bits come from those in hand, so that no look-up waits for the load beside it.
                bits, position = bits << _u(used), position + used
                step = np.int64(steps[_u(ac), bits >> _u(64 - _BITS)])
                bits = _peek(data, position)
                if rarely(covered + (step >> 8 & 127) > 64):
                    found = _symbol(first, ac, bits)
                    if not found:
                        return -1
                    step = _step(found)  # type: ignore[assignment]
                used, covered = step & 255, covered + (step >> 8)  # type: ignore[assignment]
            position += used
    return position if position <= 8 * size else -1


@inlined_checked
def _peek(data: np.ndarray, position: int) -> np.uint64:
    """Returns at least 57 bits from this one on, at the top."""
    return read_big_endian(data, position >> 3) << _u(position & 7)


@inlined_checked
def _put(out: np.ndarray, position: int, value: np.uint64, length: int) -> int:
    """Appends from 1 to 56 bits."""
    begun = _u(out[_u(position >> 3)]) << _u(56)
    write_big_endian(out, position >> 3, begun | value << _u(64 - length - (position & 7)))
    return position + length


@inlined_checked
def _copy(data: np.ndarray, start: int, end: int, out: np.ndarray, written: int) -> int:
    for position in range(start, end, 56):
        length = min(end - position, 56)
        written = _put(out, written, _peek(data, position) >> _u(64 - length), length)
    return written


@inlined_checked
def _has_ff(word: np.uint64) -> bool:
    return (~word - _u(0x0101010101010101)) & word & _u(0x8080808080808080) != 0


@jit_checked
def _unstuffed(scan: np.ndarray) -> tuple[np.ndarray, int]:
    """Returns the bytes before the first marker, less the zero after each 255, and their number; 0 if unended."""
    data, at, size = np.empty(len(scan) + _SLACK, np.uint8), 0, 0
    while at + 1 < len(scan):
        if at + 8 <= len(scan) and not _has_ff(read_big_endian(scan, at)):
            write_big_endian(data, size, read_big_endian(scan, at))
            at, size = at + 8, size + 8
        elif scan[at] == 255 and scan[at + 1]:
            data[size : size + _SLACK] = 0
            return data, size
        else:
            data[size] = scan[at]
            at, size = at + 1 + (scan[at] == 255), size + 1
    data[:_SLACK] = 0
    return data, 0


@jit_checked
def _stuffed(data: np.ndarray, size: int) -> np.ndarray:
    out, at, written = np.empty(2 * size + 8, np.uint8), 0, 0
    while at < size:
        if at + 8 <= size and not _has_ff(read_big_endian(data, at)):
            write_big_endian(out, written, read_big_endian(data, at))
            at, written = at + 8, written + 8
        else:
            out[written], out[written + 1] = data[at], 0
            at, written = at + 1, written + 1 + (data[at] == 255)
    return out[:written]
