"""What all numba kernels share: vector instructions, memory and compilation."""
