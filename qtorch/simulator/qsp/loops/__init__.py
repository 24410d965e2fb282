"""The numba loops behind the QSP layers' kernels."""
