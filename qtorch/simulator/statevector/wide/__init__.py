"""The state-vector kernel for wide circuits or few rows, whose lanes are amplitudes."""
