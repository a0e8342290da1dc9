"""Small U-Nets that are trained and applied with NumPy and numba alone."""
