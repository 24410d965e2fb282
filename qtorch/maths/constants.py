"""Constant tensors, built once for each dtype and device.

They are not buffers: a buffer loses precision on its way from float32 to float64, and is left
empty when a layer built on the meta device receives its weights.
"""

import functools
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

from torch import Tensor

from qtorch._torch import mark_constant_result, mark_static, tree_leaves
from qtorch.threads import on_threads

Builder = TypeVar("Builder", bound=Callable[..., object])


def constant(build: Builder) -> Builder:
    """Cache a function of hashable positional arguments. Callers must not change its result.

    `torch.compile` and `torch.export` see the result as a constant, without tracing `build`.
    """

    @functools.lru_cache(maxsize=128)
    def cached(*args: Hashable) -> object:
        # Inference mode, autocast, fake tensors and torch.func transforms are all thread-local, so
        # on a thread of its own none of them can leak into the cache.
        [result] = on_threads([functools.partial(build, *args)], first_here=False)
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor):
                mark_static(leaf)  # Or `torch.compile` may treat its shape as dynamic.
        return result

    # Boxed in a tuple, because `torch.compile` accepts only one bare tensor from such a function.
    def boxed(*args: Hashable) -> tuple[object]:
        return (cached(*args),)

    mark_constant_result(boxed)

    @functools.wraps(build)
    def lookup(*args: Hashable) -> object:
        return boxed(*args)[0]

    return cast(Builder, lookup)
