"""Matrix products that keep every digit when the user lets torch round them.

TF32 and `torch.set_float32_matmul_precision` leave float32 products three digits. The settings are
global, so a layer that switched them off would change what other threads compute.
"""

import torch
from torch import Tensor

from qtorch._torch import mark_constant_result

_DOUBLES = {torch.float32: torch.float64, torch.complex64: torch.complex128}


def exact_products_dtype(dtype: torch.dtype, device: torch.device) -> torch.dtype:
    """The dtype in which to multiply matrices of `dtype`: a double one if torch may round it.

    >>> exact_products_dtype(torch.float32, torch.device("cpu"))
    torch.float32
    """
    return _DOUBLES[dtype] if dtype in _DOUBLES and _rounds_products(device.type) else dtype


def exact_matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, with every digit in its gradients too."""
    exact = exact_products_dtype(left.dtype, left.device)
    return (
        left @ right if exact == left.dtype else (left.to(exact) @ right.to(exact)).to(left.dtype)
    )


def _rounds_products(kind: str) -> bool:
    if kind not in ("cpu", "cuda"):
        return False
    library = torch.backends.cuda if kind == "cuda" else torch.backends.mkldnn
    try:
        return library.matmul.fp32_precision not in ("none", "ieee")
    except AttributeError:  # Before 2.9 torch has only this setting, and since then it may raise.
        return torch.get_float32_matmul_precision() != "highest"


# `torch.compile` cannot trace these settings, but recompiles when the one for CUDA changes.
mark_constant_result(_rounds_products)
