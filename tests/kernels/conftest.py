import pytest

from tfpipe.kernels import cuda


@pytest.fixture(params=["numba", "cuda-on-host", "gpu"])
def backend(request):
    if request.param == "numba":
        return "numba"
    if request.param == "cuda-on-host":
        request.getfixturevalue("host_cupy")
        return "cupy"
    try:
        cuda.require_cupy()
    except cuda.NoGpuError:
        pytest.skip("no GPU")
    return "cupy"
