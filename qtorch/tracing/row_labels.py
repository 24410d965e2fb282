"""Which row of a batch each entry of a tensor stands for, through any torch function.

A function that was written for one row reads `inputs[k]` as feature k. On a batch it gets row k,
and if rows and features are equal in number, no shape gives that away. These labels do.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor

from qtorch._torch import tree_leaves, tree_map_only
from qtorch.tracing.call_sites import calling_module
from qtorch.tracing.libraries import is_library

_SIZES = frozenset("shape size __len__ numel nelement".split())


class RowLabels:
    """An integer for each entry of the tensors that come from a batch: its row from 1, or 0.

    Attributes:
        combines_rows: Whether several rows were reduced to something that has none, such as a norm.
        reads_length: Whether the user's code asked for a size that depends on the number of rows.
        failed: Whether the labels could not be worked out, as for fake tensors.
    """

    def __init__(self, inputs: Tensor) -> None:
        self.combines_rows = self.reads_length = self.failed = False
        self._rows = len(inputs) if inputs.dim() == 2 else 1
        # The tensors are kept, so that no other takes their ids.
        self._labels: dict[int, tuple[Tensor, Tensor]] = {}
        if self._rows > 1:
            self._labels[id(inputs)] = inputs, self._by_first_dimension(inputs.shape)

    def picks_a_row(self, parameters: Iterable[object]) -> bool:
        """Whether one of these gate parameters is a vector from a single row."""
        return any(each.dim() and _single_row(each) for each in self._labels_among(parameters))

    def are_in_order(self, parameters: Iterable[object]) -> bool:
        """Whether the first dimension of these gate parameters runs along the rows."""
        for labels in self._labels_among(parameters):
            if labels.shape[:1] != (self._rows,):
                return False
            if not ((labels == self._by_first_dimension(labels.shape)) | (labels == 0)).all():
                return False
        return not self.failed

    def follow(
        self,
        func: Callable[..., object],
        name: str,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        result: object,
        is_move: bool,
    ) -> None:
        """Label the result of a torch call. A move only rearranges its first argument's entries."""
        given = self._labels_among(tree_leaves((args, kwargs))) if self._labels else []
        if not given:
            return
        try:
            if name in _SIZES:
                self.reads_length |= _asks_for_rows(name, args, given[0])
            elif name == "__setitem__" and id(args[1]) in self._labels:
                # Through a mask, the labels must not depend on which entries it picks this time.
                self._store(args[0], self._after_arithmetic(given, self._of(args[0]).shape))
            elif name == "__setitem__":
                target, index, value = args
                labels = self._of(target).clone()
                labels[tree_map_only(Tensor, Tensor.cpu, index)] = self._of(value)
                self._store(target, labels)
            elif is_move and args:
                self._follow_move(Tensor.reshape if name == "view" else func, args, kwargs, result)
            else:
                for each in tree_leaves(result):
                    if isinstance(each, Tensor):
                        self._store(each, self._after_arithmetic(given, each.shape))
        except Exception:  # The call has worked on the real tensors, and that is what counts.
            self.failed = True

    def _follow_move(
        self,
        func: Callable[..., object],
        args: Sequence[object],
        kwargs: Mapping[str, object],
        result: object,
    ) -> None:
        options, kwargs = tree_map_only(Tensor, Tensor.cpu, (args[1:], kwargs))
        moved = func(tree_map_only(Tensor, self._of, args[0]), *options, **kwargs)
        for tensor, labels in zip(tree_leaves(result), tree_leaves(moved), strict=True):
            self._store(tensor, labels)

    def _after_arithmetic(self, given: Sequence[Tensor], shape: torch.Size) -> Tensor:
        """Labels for the result of any other function, which leaves the rows where it can."""
        of_several_rows = [labels for labels in given if not _single_row(labels)]
        if not of_several_rows:
            return given[0].max().expand(shape)
        for labels in of_several_rows:
            if labels.shape == shape:
                return labels
        if shape[:1] == (self._rows,):
            return self._by_first_dimension(shape)
        self.combines_rows |= self._rows not in shape
        return torch.zeros(shape, dtype=torch.long, device="cpu")

    def _by_first_dimension(self, shape: torch.Size) -> Tensor:
        numbers = torch.arange(1, self._rows + 1, device="cpu")
        return numbers.view(-1, *[1] * (len(shape) - 1)).expand(shape)

    def _labels_among(self, values: Iterable[object]) -> list[Tensor]:
        return [self._labels[id(value)][1] for value in values if id(value) in self._labels]

    def _of(self, value: object) -> Tensor:
        if id(value) in self._labels:
            return self._labels[id(value)][1]
        return torch.zeros(getattr(value, "shape", ()), dtype=torch.long, device="cpu")

    def _store(self, tensor: object, labels: Tensor) -> None:
        self._labels.pop(id(tensor), None)
        if isinstance(tensor, Tensor) and labels.any():
            self._labels[id(tensor)] = tensor, labels


def _single_row(labels: Tensor) -> bool:
    return bool(((labels == labels.max()) | (labels == 0)).all())


def _asks_for_rows(name: str, args: Sequence[object], labels: Tensor) -> bool:
    """Whether the user's code is asking for the size of a dimension along which the rows run."""
    dim = 0 if name == "__len__" else args[1] if len(args) > 1 else None
    if isinstance(dim, int) and (labels == labels.narrow(dim, 0, 1)).all():
        return False
    return not is_library(calling_module())
