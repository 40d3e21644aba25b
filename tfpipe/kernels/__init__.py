"""Arrays to arrays. Needs only NumPy and Numba, and CuPy for the CUDA kernels."""
