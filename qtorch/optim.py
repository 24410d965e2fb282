"""Optimisers that know the geometry of quantum states."""

import math
import warnings
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import ParamsT
from torch.utils.hooks import RemovableHandle

from qtorch._torch import is_functional
from qtorch.checks import check_count
from qtorch.layers.metric import StatefulLayer, metric, outer_parameters
from qtorch.layers.torch_layer import TorchLayer, pennylane_layers
from qtorch.maths.float64 import float64_device, in_float64
from qtorch.tracing.reachable import Reached, reachable

__all__ = ["NaturalGradient"]


class NaturalGradient(torch.optim.Optimizer):
    r"""Gradient descent that measures a step by how far it moves each layer's state.

    $$\theta \leftarrow \theta - \eta\,(g + \lambda I)^{-1} \nabla L$$

    $g$ is `analysis.metric_tensor`, averaged over the rows that the layer was given since the last
    step. From Stokes, Izaac, Killoran and Carleo, "Quantum natural gradient",
    [arXiv:1909.02108](https://arxiv.org/abs/1909.02108). Parameters that no `TorchLayer` or
    `FourierQNN` reads take the steps of `torch.optim.SGD`. The metric is simulated, so it is free.
    Under `torch.distributed` it is averaged over the processes, as their gradients are.

    To record those rows, the optimiser puts a forward hook on each such layer. `remove_hooks`
    removes them, as does deleting the optimiser. In a copy or pickle of the model they do nothing.

    Args:
        model: The module that holds the layers.
        lr: The learning rate η.
        params: Parameters or groups of them, as for any optimiser. By default, the model's.
        damping: λ, which bounds the step in directions that hardly move the state. With 0, the
            pseudo-inverse is taken.
        momentum: As for `torch.optim.SGD`, applied to the natural gradient.
        max_rows: The metric is averaged over at most this many rows, evenly spaced.

    Examples:
        >>> import qtorch
        >>> model = nn.Sequential(nn.Linear(3, 1), qtorch.FourierQNN(1))
        >>> optimiser = NaturalGradient(model, lr=0.05)
        >>> model(torch.rand(8, 3)).square().mean().backward()
        >>> optimiser.step()
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float = 0.05,
        *,
        params: ParamsT | None = None,
        damping: float = 0.01,
        momentum: float = 0.0,
        max_rows: int = 256,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"NaturalGradient takes the model itself, but was given {type(model).__name__}. "
                "Write NaturalGradient(model), and give groups of parameters as params=."
            )
        if pennylane_layers(model):
            raise TypeError("The model holds a qml.qnn.TorchLayer. Call qtorch.accelerate first.")
        layers = [each for each in model.modules() if isinstance(each, StatefulLayer)]
        if not layers:
            raise TypeError(
                f"NaturalGradient needs a qtorch.TorchLayer or a FourierQNN, and "
                f"{type(model).__name__} holds neither. Use torch.optim.SGD or Adam."
            )
        defaults = {"lr": lr, "damping": damping, "momentum": momentum}
        super().__init__(model.parameters() if params is None else params, defaults)
        self._attach(layers, check_count("max_rows", max_rows))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group, which may have its own `lr`, `damping` and `momentum`."""
        for name in ("lr", "damping", "momentum"):
            value = param_group.get(name, self.defaults[name])
            if not 0 <= value < math.inf:
                raise ValueError(f"{name}={value!r} must be a finite number that is not negative.")
        super().add_param_group(param_group)

    def observe(self, layer: nn.Module, x: Tensor) -> None:
        """Give the next step rows that reached a layer through `state` or `analysis.kernel`."""
        if layer not in self._rows:
            raise ValueError(f"This {type(layer).__name__} is no quantum layer of the model.")
        self._rows[layer].add(x.detach().clone())

    def remove_hooks(self) -> None:
        """Leave the model as it was before the optimiser was made."""
        self._remove()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, and return the loss if a closure gives one."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        groups = {p: g for g in self.param_groups for p in g["params"] if p.grad is not None}
        natural = self._natural_gradients(groups)
        with torch.no_grad():
            for parameter, group in groups.items():
                direction = natural.get(parameter, parameter.grad)
                if group["momentum"]:
                    state = self.state[parameter]
                    if "momentum_buffer" in state:
                        direction = direction + group["momentum"] * state["momentum_buffer"]
                    state["momentum_buffer"] = direction.clone()
                parameter.add_(direction, alpha=-group["lr"])
        for rows in self._rows.values():
            rows.batches = []
        return loss

    def _natural_gradients(self, groups: dict[Any, dict[str, Any]]) -> dict[Tensor, Tensor]:
        natural: dict[Tensor, Tensor] = {}
        samples = {layer: rows.sample() for layer, rows in self._rows.items() if rows.batches}
        read = {layer: _tensors_read(layer, samples.get(layer)) for layer in self._rows}
        for layers in _tied_together(read):
            every = dict.fromkeys(each for layer in layers for each in read[layer])
            trained: list[Any] = [each for each in every if each in groups]
            # A gradient of zeros needs no metric: a layer that was not called may have one.
            if not any(each.grad.any() for each in trained):
                continue
            gradient = in_float64(torch.cat([each.grad.detach().flatten() for each in trained]))
            damping = [groups[each]["damping"] for each in trained]
            sizes = [each.numel() for each in trained]
            diagonal = gradient.new_tensor(damping).repeat_interleave(
                gradient.new_tensor(sizes).long()
            )
            total, precision = _metric({layer: read[layer] for layer in layers}, samples, trained)
            total += diagonal.diag()
            if all(damping) or not total.isfinite().all():
                solved = torch.linalg.solve_ex(total, gradient).result
            else:
                cutoff = len(total) * torch.finfo(precision).eps
                solved = torch.linalg.pinv(total, rtol=cutoff, hermitian=True) @ gradient
            for each, part in zip(trained, solved.split(sizes), strict=True):
                natural[each] = part.view_as(each).to(each.dtype).to(each.device)
        return natural

    def _attach(self, layers: Sequence[nn.Module], max_rows: int) -> None:
        self._max_rows, self._rows = max_rows, {layer: _Rows(max_rows) for layer in layers}
        hooks = [
            layer.register_forward_hook(self._rows[layer], with_kwargs=True) for layer in layers
        ]
        self._remove = weakref.finalize(self, _remove_all, hooks)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"watched": (list(self._rows), self._max_rows)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        watched = state.pop("watched", None)  # Absent when `load_state_dict` calls this.
        super().__setstate__(state)
        if watched:
            self._attach(*watched)


class _Rows:
    """A forward hook that keeps the inputs of the calls that a gradient has passed through."""

    def __init__(self, limit: int = 0) -> None:
        self.limit, self.batches = limit, list[Tensor]()

    def __call__(
        self, _: nn.Module, args: tuple[Tensor, ...], kwargs: dict[str, Tensor], output: Tensor
    ) -> None:
        if self.limit:
            self._follow([*args, *kwargs.values()][0], output)

    @torch.compiler.disable
    def _follow(self, x: Tensor, output: Tensor) -> None:
        if output.requires_grad and not is_functional():
            waiting = [x.detach().clone()]
            output.register_hook(lambda _: self.add(waiting.pop()) if waiting else None)

    def add(self, x: Tensor) -> None:
        if x.shape[:-1].numel():
            self.batches.append(x.reshape(x.shape[:-1].numel(), x.shape[-1:].numel()))

    def sample(self) -> Tensor:
        rows = torch.cat(self.batches)
        return rows[:: math.ceil(len(rows) / self.limit)]

    def __reduce__(self) -> tuple[object, ...]:
        return _Rows, ()


def _remove_all(hooks: list[RemovableHandle]) -> None:
    for hook in hooks:
        hook.remove()


def _tensors_read(layer: Any, rows: Tensor | None) -> list[Tensor]:
    """A layer's parameters, and then the other trainable tensors that its circuit reads."""
    own: list[Tensor] = list(layer.parameters())
    if rows is not None:
        outer = outer_parameters(layer, rows)
        if not all(each.is_leaf for each in outer):
            warnings.warn(
                "A circuit reads a tensor that is computed outside it. As for its inputs, the "
                "parameters behind that tensor take the steps of SGD. For natural ones, compute it "
                "inside the quantum function.",
                stacklevel=2,
            )
        return own + outer
    if own or not isinstance(layer, TorchLayer):
        return own
    # With no rows to call it on, its code must tell whether a gradient may have passed through it.
    found = reachable([layer.qnode.func], is_called=lambda _: False, reflection=False)
    reached = (each.value for each in found if isinstance(each, Reached))
    return [each for each in reached if isinstance(each, nn.Parameter)]


def _tied_together(read: Mapping[nn.Module, Sequence[Tensor]]) -> list[list[nn.Module]]:
    """The layers, in groups that read no tensor in common."""
    groups: list[list[nn.Module]] = []
    for layer, tensors in read.items():
        own = set(tensors)
        tied = [group for group in groups if any(own.intersection(read[each]) for each in group)]
        merged = [each for group in tied for each in group]
        groups = [group for group in groups if group not in tied] + [[*merged, layer]]
    return groups


def _metric(
    read: Mapping[Any, Sequence[Tensor]],
    samples: Mapping[nn.Module, Tensor],
    trained: Sequence[Tensor],
) -> tuple[Tensor, torch.dtype]:
    """The sum of some layers' metrics in the trained tensors, and the dtype of the terms."""
    called = [layer for layer in read if layer in samples]
    if not called:
        raise RuntimeError(
            f"A {type(next(iter(read))).__name__} has a gradient, but the optimiser has seen no "
            "call of it since the last step. Make the optimiser before the forward pass. For rows "
            "that went through `state` or `kernel`, call optimiser.observe(layer, x)."
        )
    sizes, device = [each.numel() for each in trained], float64_device(trained[0].device)
    # Tensors that are not trained all map to one extra index, which is dropped at the end.
    count = sum(sizes)
    places = dict(zip(trained, torch.arange(count, device=device).split(sizes), strict=True))
    total = torch.zeros(count + 1, count + 1, dtype=torch.float64, device=device)
    for layer in called:
        outer = read[layer][len(list(layer.parameters())) :]
        own = metric(layer, samples[layer], mean=True, outer=outer)
        spare = (torch.full([each.numel()], count, device=device) for each in read[layer])
        at = torch.cat(list(map(places.get, read[layer], spare)))
        total.index_put_((at[:, None], at), in_float64(own), accumulate=True)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.all_reduce(total)  # Or each process would take another step.
        total /= torch.distributed.get_world_size()
    return total[:-1, :-1], own.dtype
