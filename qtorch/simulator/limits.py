"""How large a state vector or a density matrix may be."""

#: The state and the costate of one row then fill `MAX_STATE_BYTES` in float64.
MAX_QUBITS = 27
MAX_NOISY_QUBITS = 10
#: For the states of all rows of one call. Raise it on a machine that has the memory.
MAX_STATE_BYTES = 4 * 2**30
_RAISING = "With more memory, raise MAX_QUBITS and MAX_STATE_BYTES in qtorch.simulator.limits."


def check_qubits(subject: str, qubits: int, advice: str) -> None:
    """Refuse a circuit that is too wide to simulate."""
    if qubits > MAX_QUBITS:
        memory = f" ({_gibibytes(8 << qubits)} per row)" if qubits < 50 else ""
        raise ValueError(
            f"{subject} needs {qubits} qubits{memory}; the simulator's limit is {MAX_QUBITS}. "
            f"{advice} {_RAISING}"
        )


def check_noisy_qubits(qubits: int) -> None:
    """Refuse a noisy circuit that is too wide for a density matrix."""
    if qubits > MAX_NOISY_QUBITS:
        raise ValueError(
            f"This circuit's results depend on {qubits} qubits, but under noise the simulator's "
            f"limit is {MAX_NOISY_QUBITS}, since a density matrix takes 4^n numbers. Split it into "
            "narrower circuits, or draw shots of a device's noise with qtorch.backends.Emulator."
        )


def check_memory(subject: str, rows: int, bytes_per_row: int) -> None:
    """Refuse a batch whose states would pass the limit."""
    if rows * bytes_per_row > MAX_STATE_BYTES:
        fitting = MAX_STATE_BYTES // bytes_per_row
        advice = f"Pass at most {fitting:,} rows at a time" if fitting else "Use a smaller circuit"
        states = "one row" if rows == 1 else f"{rows:,} rows"
        raise ValueError(
            f"{subject} needs {_gibibytes(rows * bytes_per_row)} of memory for the states of "
            f"{states}; the limit is {_gibibytes(MAX_STATE_BYTES)}. {advice}, or use fewer qubits. "
            f"{_RAISING}"
        )


def _gibibytes(size: int) -> str:
    if size >> 80:
        return f"over 2^{size.bit_length() - 31} GiB"
    return f"{size / 2**30:,.2f}".rstrip("0").rstrip(".") + " GiB"
