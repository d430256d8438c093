"""The compiled loops of slicing. They allocate nothing, and take flat, contiguous arrays.

Indices are unsigned because numba tests every signed one for wrapping around.
"""
