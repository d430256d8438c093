"""The compiled loops of slicing. They allocate nothing, and take flat, contiguous arrays.

Indices are unsigned because numba tests every signed one for wrapping around.

numba renews a cached kernel only when the kernel's own file changes. After you edit a helper that another
file imports, delete this folder's `__pycache__`.
"""
