"""QSP layers beside qkan, pykan and `nn.Tanh`. Every KAN has eight parameters an edge or slot."""

from collections.abc import Callable, Iterable
from functools import partial

from benchmarks.harness import Case

MIXINGS = ("hadamard", "learned", "edge")


def ours(inputs, outputs, mixing):
    import qtorch

    return qtorch.QSPKANLayer(inputs, outputs, degree=7, mixing=mixing)


def qkan(inputs, outputs):
    from qkan import QKAN

    return QKAN([inputs, outputs], reps=3, solver="cutn")


def pykan(inputs, outputs):
    from kan import KAN

    return KAN([inputs, outputs], grid=5, k=3, auto_save=False).speed()


def activation(features, dim):
    import qtorch

    return qtorch.QSPActivation(features, dim=dim)


def tanh():
    import torch

    return torch.nn.Tanh()


def step(build: Callable, shape: tuple[int, ...], train: bool = True) -> Callable[[], object]:
    """A forward and backward pass with gradients for the inputs too, or a forward pass alone."""
    import torch

    module, x = build(), torch.randn(shape, requires_grad=train)
    if not train:
        return torch.no_grad()(lambda: module(x))
    leaves = [x, *(parameter for parameter in module.parameters() if parameter.requires_grad)]

    def forward_and_backward():
        y = module(x)
        return torch.autograd.grad(y, leaves, y.detach(), allow_unused=True)[0]

    return forward_and_backward


def kan_cases(table, sizes, peers, train=True):
    for inputs, outputs, rows in sizes:
        for mixing in MIXINGS:
            builders = {"qtorch": partial(ours, mixing=mixing)} | {p.__name__: p for p in peers}
            contenders = {
                name: partial(step, partial(build, inputs, outputs), (rows, inputs), train)
                for name, build in builders.items()
            }
            batch = f"{rows:,} rows" if rows > 1 else "one row"
            yield Case(table, f"{inputs} to {outputs}, {batch}, {mixing}", contenders)


def cases() -> Iterable[Case]:
    sizes = [(8, 8, 256), (5, 64, 1024), (64, 64, 256), (64, 64, 4096)]
    yield from kan_cases("KAN layer", sizes, [pykan, qkan])
    sizes = [(8, 8, 1), (64, 64, 1), (64, 64, 4096)]
    yield from kan_cases("KAN layer, no gradients", sizes, [pykan, qkan], train=False)

    # The peers would hold gigabytes of rows by inputs by outputs here.
    for width, rows, mixing in [(256, 4096, "edge"), (4096, 256, "hadamard")]:
        wide = partial(step, partial(ours, width, width, mixing), (rows, width))
        row = f"{width:,} to {width:,}, {rows:,} rows, {mixing}"
        yield Case("Wide KAN layer", row, {"qtorch": wide})

    for shape, train in [
        ((1, 64), False),
        ((256, 64), True),
        ((4096, 256), True),
        ((64, 16, 32, 32), True),
    ]:
        builders = {"qtorch": partial(activation, shape[1], 1), "nn.Tanh": tanh}
        row = " × ".join(map(str, shape)) + ("" if train else ", no gradients")
        contenders = {name: partial(step, build, shape, train) for name, build in builders.items()}
        yield Case("QSPActivation", row, contenders)
