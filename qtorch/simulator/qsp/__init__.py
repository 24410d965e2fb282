"""The QSP layers in closed form, as Chebyshev series."""
