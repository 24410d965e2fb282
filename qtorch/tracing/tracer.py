"""Following a function's torch calls, to learn each gate's angle as an expression.

Beside each tensor that may change between calls, the tracer keeps a `Symbolic`: an integer code for
each entry, which names the entry's expression and its row of the batch.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from qtorch._torch import tree_leaves, tree_map_only
from qtorch.ir.expressions import Graph, Leaf
from qtorch.ir.operations import DETACH
from qtorch.tracing.assignment import HIDDEN_SHAPE, Selection, assigned, assigned_by_mask
from qtorch.tracing.call_sites import calling_module, users_site
from qtorch.tracing.complex_rules import COMPLEX_RULES
from qtorch.tracing.derived import DERIVATIONS, DerivedLeaf
from qtorch.tracing.intermediates import Intermediates, memory
from qtorch.tracing.libraries import is_library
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
    result_type zeros_like ones_like full_like new_zeros new_ones new_full empty_like
    new_empty""".split()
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
    cfloat cdouble positive""".split()
)
#: These give a view or a copy, according to strides that may be others in the next call.
_VIEWS_OR_COPIES = frozenset("reshape reshape_as flatten ravel contiguous".split())
#: The operators that work in place, each with the one that gives a new tensor.
_AUGMENTED = {
    f"__i{name}__": f"__{name}__" for name in "add sub mul truediv pow mod and or".split()
}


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
        derived: By their numbers, the leaves that are functions of the others.
        exported: The tensors that were converted to NumPy.
        export_site: Where, in the user's code.
        failure: Why the function is untraceable, if it is.
        combines_rows: Whether some arithmetic took entries from different rows of the inputs.
        row_labels: Where those rows have gone, also past a failure.
        intermediates: The memory that the function may write to.
    """

    def __init__(
        self, inputs: Tensor, variables: Iterable[Tensor], with_rows: Iterable[Tensor] = ()
    ) -> None:
        super().__init__()
        self.graph = Graph()
        self.rows = len(inputs) if inputs.dim() == 2 else 1
        self.leaves: list[Leaf] = []
        self.sources: list[Tensor] = []
        self.derived: dict[int, DerivedLeaf] = {}
        self.exported: list[Tensor] = []
        self.export_site = ""
        self.failure: str | None = None
        self.combines_rows = False
        self.row_labels = RowLabels(inputs)
        self.intermediates = Intermediates()
        self._with_gradients = torch.is_grad_enabled()
        self._variables = {id(tensor): tensor for tensor in variables}
        self._with_rows = set(map(id, with_rows))
        # The tensors are kept, so that no other takes their ids.
        self._known: dict[int, tuple[Tensor, Symbolic]] = {}
        self._selections: dict[int, tuple[Tensor, Selection]] = {}
        self._memory = set(map(memory, (inputs, *self._variables.values())))
        try:
            self._add_leaf(inputs, True)
        except Untraceable as error:
            self.failure = str(error)

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        given = list(_tensors((args, kwargs)))
        # Of all tensors, only a selection has a shape that tells of values.
        is_metadata = name in _METADATA and not (given and id(given[0]) in self._selections)
        varies = any(map(self.varies, _tensors((args[1:], kwargs)) if is_metadata else given))
        is_write = _is_write(name, kwargs)
        if varies and is_write and id(given[0]) not in self._selections:
            with self._giving_up(name):
                for view, codes in self.intermediates.shared_codes(given[0], self.symbolic):
                    self._known[id(view)] = view, Symbolic(self.graph, codes, view.dtype)
                self._memory.add(memory(given[0]))
        result = func(*args, **kwargs)
        if name in ("empty", "empty_like", "new_empty") and not result.requires_grad:
            result.zero_()  # Or whatever was in that memory would be among the constants.
        self.row_labels.follow(func, name, args, kwargs, result, name in _MOVES)
        results = list(_tensors(result))
        if (varies and name in _VIEWS_OR_COPIES) or not (results or is_metadata or is_write):
            self.intermediates.seal(given)
        elif name != "grad":  # That is the one tensor that a call finds, and does not make.
            self.intermediates.follow(given, results, name in _MOVES)
        if varies:
            with self._giving_up(name):
                self._follow(func, name, args, kwargs, result)
        return result

    def varies(self, tensor: Tensor) -> bool:
        """Whether a tensor is not a constant."""
        followed = self._known, self._variables, self._selections
        if any(id(tensor) in each for each in followed) or tensor.requires_grad:
            return True
        # Some calls, such as `nn.Parameter(x)`, make an alias without calling `__torch_function__`.
        address = memory(tensor)
        is_alias = address is None or (address != 0 and address in self._memory)
        return is_alias or (isinstance(tensor, nn.Parameter) and tensor.is_floating_point())

    def symbolic(self, tensor: Tensor) -> Symbolic:
        """What a tensor's entries are."""
        if id(tensor) not in self._known:
            if id(tensor) in self._variables:
                self._add_leaf(tensor, id(tensor) in self._with_rows)
            elif id(tensor) in self._selections:
                raise Untraceable(HIDDEN_SHAPE)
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
        codes = value.real_only().codes.reshape(-1, width)
        nodes, rows = codes >> ROW_BITS, codes & ROW_MASK
        if len(codes) == self.rows:
            aligned = (rows == 0) | (rows == np.arange(1, self.rows + 1)[:, None])
            if aligned.all() and (nodes == nodes[0]).all():
                return nodes[0].tolist()
        elif len(codes) == 1 and not rows.any():
            return nodes[0].tolist()
        raise MisplacedRows("it treats rows differently")

    @contextmanager
    def _giving_up(self, name: str) -> Iterator[None]:
        """A block whose error is the reason why the function is untraceable."""
        try:
            yield
        # A rule that does not take a call's arguments may fail in any way.
        except Exception as error:
            reason = str(error) if isinstance(error, Untraceable) else f"it calls {name}"
            self.failure = self.failure or reason + users_site()
            self.combines_rows |= isinstance(error, CombinesRows)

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
        # A copy, since a write may change the codes that these came from. A tensor that is known
        # already keeps its own, which its views may share.
        entries = Symbolic(self.graph, codes.reshape(tensor.shape).copy(), tensor.dtype)
        self._known.setdefault(id(tensor), (tensor, entries))
        self._memory.add(memory(tensor))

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
            if not (self.export_site and is_library(calling_module())):
                self.export_site = users_site()
            return
        if torch.is_grad_enabled() != self._with_gradients:
            raise Untraceable("it switches gradients off, or has an autograd function of its own")
        if kwargs.get("out") is not None or name == "detach_":
            raise Untraceable(f"it calls {name} in place")
        if name in ("eq", "__eq__") and calling_module() == "pennylane.ops.functions.dot":
            # `qml.dot` leaves out a coefficient of 1. One that it keeps is right for any value.
            if result.any():
                raise Untraceable("qml.dot drops a coefficient that is exactly 1")
        elif args and id(args[0]) in self._selections:
            _, selection = self._selections[id(args[0])]
            after = selection.after(_out_of_place(name), *args[1:], *kwargs.items())
            self._selections[id(result)] = result, after
        elif name == "__getitem__" and self._is_mask(args[1]):
            entries, mask = map(self.symbolic, args)
            selection = Selection(entries.with_codes(entries.codes.copy()), mask.codes.copy())
            self._selections[id(result)] = result, selection
        elif func in DERIVATIONS:
            parameters, width = self.symbolic(args[0]), args[0].shape[-1]
            derived = DerivedLeaf(func, self.nodes(parameters, width))
            per_row = parameters.codes.size > width or bool((parameters.codes & ROW_MASK).any())
            self._add_leaf(result, per_row)
            self.derived[len(self.leaves) - 1] = derived
        elif name in _MOVES:
            self._move(func, name, args, kwargs, result)
        elif name in ("tensor", "as_tensor") and isinstance(args[0], list | tuple):
            # Torch reads each entry as a number, so no gradient passes.
            if result.requires_grad:
                raise Untraceable("it makes a new tensor that needs a gradient")
            numbers = (_as_tensor(each, result) for each in tree_leaves(args[0]))
            codes = [DETACH(cast(self.symbolic(each), result.dtype)).codes for each in numbers]
            self._note(result, np.stack(codes))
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
        elif _is_write(name, kwargs):
            self.symbolic(args[0]).codes[...] = self._written(name, args, kwargs).codes
        else:
            try:
                self._note(result, self._computed(name, args, kwargs, result.dtype).codes)
            except Untraceable:
                if not result.is_complex():
                    raise
                # PennyLane works out complex numbers that no gate needs. As a variable, one is
                # refused only if something goes on to read it.
                self._variables[id(result)] = result
                self._memory.add(memory(result))

    def _computed(
        self, name: str, args: Sequence[Any], kwargs: dict[str, Any], dtype: torch.dtype
    ) -> Symbolic:
        """The result of arithmetic, or of a comparison."""
        is_complex = dtype.is_complex or any(map(Tensor.is_complex, _tensors(args)))
        is_number = dtype.to_real() in (torch.float32, torch.float64)
        rule = arithmetic_rule(name) if is_number else COMPARISONS.get(name)
        on_parts = COMPLEX_RULES.get(name) if is_number and (is_complex or not rule) else None
        if not (on_parts or (rule and not is_complex)):
            raise Untraceable(f"it calls {name}" + " on complex numbers" * is_complex)
        args, kwargs = tree_map_only(Tensor, self.symbolic, (args, kwargs))
        options = {
            _SYNONYMS.get(key, key): each for key, each in kwargs.items() if key != "inplace"
        }
        if not on_parts:
            return rule(*args, **options)  # type: ignore[misc]
        real, imaginary = on_parts(*args, **options)
        return Symbolic.joined(real, imaginary, dtype=dtype) if dtype.is_complex else real

    def _written(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Symbolic:
        """What a call in place leaves in its first argument."""
        tensor, target = args[0], self.symbolic(args[0])
        index: Any
        if name in ("copy_", "fill_", "zero_"):
            index, value = ..., 0 if name == "zero_" else args[1]
        elif name == "__setitem__":
            _, index, value = args
        else:
            return cast(
                self._computed(_out_of_place(name), args, kwargs, tensor.dtype), tensor.dtype
            )
        value = _as_tensor(value, tensor)
        if self._is_mask(index):
            found = self._selections.get(id(value))
            entries = found[1] if found else self.symbolic(value)
            return assigned_by_mask(target, self.symbolic(index), entries)
        self._refuse_indices(index)
        return assigned(target, index, self.symbolic(value))

    def _is_mask(self, index: object) -> bool:
        return isinstance(index, Tensor) and index.dtype == torch.bool and self.varies(index)

    def _refuse_indices(self, indices: object) -> None:
        if any(map(self.varies, _tensors(indices))):
            raise Untraceable("it uses a value as an index")

    def _move(
        self,
        func: Callable[..., Any],
        name: str,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        result: Any,
    ) -> None:
        data, *options = args
        if not name.endswith("_as"):
            self._refuse_indices((options, kwargs))
        # Code 0 is the number 0, so that is the only value that padding can have.
        if name == "pad" and (kwargs.get("value") or any(options[2:])):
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


def _as_tensor(value: Tensor | float, like: Tensor) -> Tensor:
    return value if isinstance(value, Tensor) else like.new_full((), value)


def _is_write(name: str, kwargs: dict[str, Any]) -> bool:
    """Whether a torch call changes its first argument."""
    is_activation = bool(kwargs.get("inplace")) and name != "dropout"
    return is_activation or name == "__setitem__" or _out_of_place(name) != name


def _out_of_place(name: str) -> str:
    return _AUGMENTED.get(name, name) if name.endswith("__") else name.removesuffix("_")


def _tensors(nested: Any) -> Iterator[Tensor]:
    """Also those in a slice, which torch's own walk leaves out."""
    if isinstance(nested, Tensor):
        yield nested
    elif isinstance(nested, slice):
        yield from _tensors((nested.start, nested.stop, nested.step))
    elif isinstance(nested, list | tuple | dict):
        for each in nested.values() if isinstance(nested, dict) else nested:
            yield from _tensors(each)
