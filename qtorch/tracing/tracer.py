"""Following a function's torch calls, to learn each gate's angle as an expression.

Beside each tensor that may change between calls, the tracer keeps a `Symbolic`: an integer code for
each entry, which names the entry's expression and its row of the batch.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from qtorch._torch import tree_leaves, tree_map_only
from qtorch.ir.expressions import Graph, Leaf
from qtorch.ir.operations import DETACH
from qtorch.tracing.row_labels import RowLabels
from qtorch.tracing.symbolic import (
    MAX_NODES,
    ROW_BITS,
    ROW_MASK,
    CombinesRows,
    MisplacedRows,
    Symbolic,
    Untraceable,
)
from qtorch.tracing.torch_rules import COMPARISONS, arithmetic_rule, cast

#: These tell nothing about a tensor's values.
_METADATA = frozenset(
    """shape ndim dtype device layout requires_grad is_cuda is_cpu is_sparse is_meta size
    dim ndimension numel nelement __len__ __hash__ is_complex is_conj is_floating_point
    result_type zeros_like ones_like full_like new_zeros new_ones new_full""".split()
)
#: These move the entries of their first argument, so they need no rule: they move the codes too.
_MOVES = frozenset(
    """__getitem__ select narrow index_select gather reshape view reshape_as view_as
    flatten ravel unflatten squeeze unsqueeze expand expand_as broadcast_to repeat
    repeat_interleave tile t T mT transpose swapaxes permute movedim moveaxis flip roll
    unbind split chunk cat concat concatenate stack hstack vstack diag diagonal tril
    triu pad""".split()
)
#: These keep every entry, perhaps in another dtype or on another device.
_COPIES = frozenset(
    """to type type_as float double int long cpu cuda contiguous clone as_tensor
    positive""".split()
)


class Tracer(TorchFunctionMode):
    """While it is active, torch calls run as usual, and it notes what they do to some tensors.

    Anything that it has no rule for, such as reading a value, makes the function untraceable. The
    function still runs to its end, and its gates then serve for this one call.

    Args:
        inputs: `(rows, features)`, or one row. They are the expressions' first leaf.
        variables: The other tensors that may change between calls. All else is constant.
        with_rows: Those of the variables whose first dimension also runs along the rows.

    Attributes:
        sources: The tensor of each leaf. Variables become leaves when they are first used.
        exported: The tensors that were converted to NumPy.
        failure: Why the function is untraceable, if it is.
        combines_rows: Whether some arithmetic took entries from different rows of the inputs.
        row_labels: Where those rows have gone, also past a failure.
    """

    def __init__(
        self, inputs: Tensor, variables: Iterable[Tensor], with_rows: Iterable[Tensor] = ()
    ) -> None:
        super().__init__()
        self.graph = Graph()
        self.rows = len(inputs) if inputs.dim() == 2 else 1
        self.leaves: list[Leaf] = []
        self.sources: list[Tensor] = []
        self.exported: list[Tensor] = []
        self.failure: str | None = None
        self.combines_rows = False
        self.row_labels = RowLabels(inputs)
        self._with_gradients = torch.is_grad_enabled()
        self._variables = {id(tensor): tensor for tensor in variables}
        self._with_rows = set(map(id, with_rows))
        # The tensors are kept, so that no other takes their ids.
        self._known: dict[int, tuple[Tensor, Symbolic]] = {}
        self._memory = set(map(_memory, (inputs, *self._variables.values())))
        try:
            self._add_leaf(inputs, True)
        except Untraceable as error:
            self.failure = str(error)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        self.row_labels.follow(func, name, args, kwargs, result, name in _MOVES)
        if name in _METADATA and not any(map(self.varies, _tensors((args[1:], kwargs)))):
            return result
        if any(map(self.varies, _tensors((args, kwargs)))):
            try:
                self._follow(func, name, args, kwargs, result)
            # A rule that does not take these arguments may fail in any way.
            except Exception as error:
                known = isinstance(error, Untraceable)
                self.failure = self.failure or (str(error) if known else f"it calls {name}")
                self.combines_rows |= isinstance(error, CombinesRows)
        return result

    def varies(self, tensor: Tensor) -> bool:
        """Whether a tensor is not a constant."""
        if id(tensor) in self._known or id(tensor) in self._variables or tensor.requires_grad:
            return True
        # Some calls, such as `nn.Parameter(x)`, make an alias without calling `__torch_function__`.
        memory = _memory(tensor)
        is_alias = memory is None or (memory != 0 and memory in self._memory)
        return is_alias or (isinstance(tensor, nn.Parameter) and tensor.is_floating_point())

    def symbolic(self, tensor: Tensor) -> Symbolic:
        """What a tensor's entries are."""
        if id(tensor) not in self._known:
            if id(tensor) in self._variables:
                self._add_leaf(tensor, id(tensor) in self._with_rows)
            elif self.varies(tensor):
                raise Untraceable("it reads a changing tensor that later calls could not look up")
            else:
                return Symbolic.constants(self.graph, tensor.numpy(force=True), tensor.dtype)
        return self._known[id(tensor)][1]

    def nodes(self, value: Any, width: int = 1) -> list[int]:
        """The `width` nodes that a gate's parameter holds, the same ones in every row."""
        if isinstance(value, Tensor):
            value = self.symbolic(value)
        elif not isinstance(value, Symbolic):
            if np.ndim(value) == 0:
                return [self.graph.constant(value)]
            value = Symbolic.constants(self.graph, value, torch.float64)
        codes = value.codes.reshape(-1, width)
        nodes, rows = codes >> ROW_BITS, codes & ROW_MASK
        if len(codes) == self.rows:
            aligned = (rows == 0) | (rows == np.arange(1, self.rows + 1)[:, None])
            if aligned.all() and (nodes == nodes[0]).all():
                return nodes[0].tolist()
        elif len(codes) == 1 and not rows.any():
            return nodes[0].tolist()
        raise MisplacedRows("it treats rows differently")

    def _add_leaf(self, tensor: Tensor, per_row: bool) -> None:
        size = tensor.numel() // (self.rows if per_row else 1)
        if size > MAX_NODES or tensor.dtype not in (torch.float32, torch.float64):
            raise Untraceable("it reads a tensor that is complex, very large or in half precision")
        nodes = [self.graph.entry(len(self.sources), position) for position in range(size)]
        codes = np.array(nodes, np.int64) << ROW_BITS
        if per_row:
            codes = codes + np.arange(1, self.rows + 1)[:, None]
        self.leaves.append(Leaf(per_row, size))
        self.sources.append(tensor)
        self._note(tensor, codes)

    def _note(self, tensor: Tensor, codes: np.ndarray) -> None:
        entries = Symbolic(self.graph, codes.reshape(tensor.shape), tensor.dtype)
        self._known[id(tensor)] = tensor, entries
        self._memory.add(_memory(tensor))

    def _follow(
        self, func: Any, name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any
    ) -> None:
        if not args and "input" in kwargs:
            kwargs = dict(kwargs)
            args = [kwargs.pop("input")]
        if name == "__array__":
            raise Untraceable("it converts a tensor to NumPy")
        if name == "numpy":
            self.exported.append(args[0])
            return
        if torch.is_grad_enabled() != self._with_gradients:
            raise Untraceable("it switches gradients off, or has an autograd function of its own")
        if name in _MOVES:
            self._move(func, name, args, kwargs, result)
        elif name in _COPIES and isinstance(result, Tensor):
            # As tensors, the other arguments only lend their dtype and device.
            source = self.symbolic(args[0])
            loses_gradient = args[0].requires_grad and not result.requires_grad
            if source.dtype.is_floating_point and loses_gradient and self._with_gradients:
                source = DETACH(source)
            if result is not args[0]:
                self._note(result, cast(source, result.dtype).codes)
        elif name == "dropout" and result is args[0] and not kwargs["training"]:
            pass
        elif arithmetic_rule(name) and result.is_complex() and not kwargs:
            # `qml.evolve` works out a complex number that no gate needs. As a variable, it is
            # refused only if something goes on to read it.
            self._variables[id(result)] = result
        else:
            is_number = result.dtype in (torch.float32, torch.float64)
            rule = arithmetic_rule(name) if is_number else COMPARISONS.get(name)
            if rule is None:
                raise Untraceable(f"it calls {name}")
            args, kwargs = tree_map_only(Tensor, self.symbolic, (args, kwargs))
            renamed = {_SYNONYMS.get(key, key): value for key, value in kwargs.items()}
            self._note(result, rule(*args, **renamed).codes)

    def _move(
        self,
        func: Callable[..., Any],
        name: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        result: Any,
    ) -> None:
        data, *options = args
        if not name.endswith("_as") and any(map(self.varies, _tensors((options, kwargs)))):
            raise Untraceable("it uses a value as an index")
        # Code 0 is the number 0, so that is the only value that padding can have.
        if (name == "pad" and (kwargs.get("value") or any(options[2:]))) or "out" in kwargs:
            raise Untraceable(f"it calls {name}")

        def codes(tensor: Tensor) -> Tensor:
            return torch.from_numpy(np.require(self.symbolic(tensor).codes, requirements="W"))

        data = tree_map_only(Tensor, codes, data)
        options, kwargs = tree_map_only(Tensor, Tensor.cpu, (options, kwargs))
        # The codes may have other strides than the tensor. `reshape` also refuses `view(dtype)`.
        if name == "view":
            func = Tensor.reshape
        moved = func(data, *options, **kwargs)
        for tensor, entries in zip(tree_leaves(result), tree_leaves(moved), strict=True):
            self._note(tensor, entries.numpy())


_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


def _memory(tensor: Tensor) -> int | None:
    """The address of a tensor's storage. One that `torch.func` has wrapped has none."""
    try:
        return tensor.untyped_storage().data_ptr()
    except RuntimeError:
        return None


def _tensors(nested: Any) -> Iterator[Tensor]:
    """Also those in a slice, which torch's own walk leaves out."""
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, slice):
        yield from _tensors((nested.start, nested.stop, nested.step))
    elif isinstance(nested, list | tuple | dict):
        for each in nested.values() if isinstance(nested, dict) else nested:
            yield from _tensors(each)
