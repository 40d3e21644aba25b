import numpy as np
import pytest

from tfpipe.kernels.buffers import BufferPool

FLOAT = np.dtype("float32")


@pytest.mark.parametrize("shape", [(0, 3), (1,), (7, 11), (300, 1000)])
def test_arrays_are_aligned(shape):
    array = BufferPool(1).empty(shape, FLOAT)
    assert array.shape == shape and array.flags.writeable and array.flags.c_contiguous
    assert array.ctypes.data % 64 == 0


def test_memory_is_reused_only_after_its_last_view():
    pool = BufferPool(4)
    first = pool.empty((100, 100), FLOAT)
    address, view = first.ctypes.data, first[3:].T[0]
    del first
    second = pool.empty((100, 100), FLOAT)
    assert second.ctypes.data != address
    del view
    assert pool.empty((99, 100), FLOAT).ctypes.data == address


def test_no_more_than_the_spares_are_kept():
    sizes = []
    pool = BufferPool(2, lambda size: sizes.append(size) or np.empty(size, np.uint8))
    for _ in range(2):
        held = [pool.empty((1000,), FLOAT) for _ in range(5)]
        del held
    assert len(sizes) == 5 + 3


def test_a_small_batch_does_not_hold_a_large_buffer():
    pool = BufferPool(2)
    address = pool.empty((1_000_000,), FLOAT).ctypes.data
    assert pool.empty((1000,), FLOAT).ctypes.data != address
