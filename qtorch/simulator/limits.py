"""How large a state vector may be."""

MAX_QUBITS = 24
#: For the states of all rows of one call. Raise it on a machine that has the memory.
MAX_STATE_BYTES = 4 * 2**30


def check_qubits(who: str, qubits: int, cure: str) -> None:
    """Refuse a circuit that is too wide to simulate."""
    if qubits > MAX_QUBITS:
        memory = f" ({_gibibytes(8 << qubits)} per row)" if qubits < 50 else ""
        raise ValueError(
            f"{who} needs {qubits} qubits{memory}; the simulator's limit is {MAX_QUBITS}. {cure}"
        )


def check_memory(who: str, rows: int, bytes_per_row: int) -> None:
    """Refuse a batch whose states would pass the limit."""
    if rows * bytes_per_row > MAX_STATE_BYTES:
        fitting = MAX_STATE_BYTES // bytes_per_row
        cure = f"Pass at most {fitting:,} rows at a time" if fitting else "Use a smaller circuit"
        states = "one row" if rows == 1 else f"{rows:,} rows"
        raise ValueError(
            f"{who} needs {_gibibytes(rows * bytes_per_row)} of memory for the states of "
            f"{states}; the limit is {_gibibytes(MAX_STATE_BYTES)}. {cure}, or use fewer qubits."
        )


def _gibibytes(size: int) -> str:
    if size >> 80:
        return f"over 2^{size.bit_length() - 31} GiB"
    return f"{size / 2**30:,.2f}".rstrip("0").rstrip(".") + " GiB"
