"""A damaged kernel on disk is compiled again."""

import numba
import pytest

from qtorch.simulator.simd.jit import cached

DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "zeros": lambda data: data[:40] + bytes(len(data) - 40),
    "one bit": lambda data: data[:-60] + bytes([data[-60] ^ 1]) + data[-59:],
}


def double(x):
    return 2 * x


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_file_is_replaced(name, suffix, tmp_path, monkeypatch):
    def was_compiled():
        kernel = cached(double)
        assert kernel(21) == 42
        return bool(kernel.stats.cache_misses)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert was_compiled()
    assert not was_compiled()
    [path] = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(DAMAGE[name](path.read_bytes()))
    assert was_compiled()
    assert not was_compiled()
