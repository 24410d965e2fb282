"""The one walk over a user's objects: everything that a function can read.

A function's code names the globals, closure cells and attributes that it can read. The walk follows
those through containers, objects and other functions. It has a rule for each kind of object that it
understands, and reports any other as `Unknown`, such as a file or a random generator.
"""

import argparse
import builtins
import enum
import functools
import inspect
import operator
import re
import sys
import types
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pennylane as qml
import torch
from torch import Tensor, nn

from qtorch._torch import forward_hooks, registries
from qtorch.tracing import libraries
from qtorch.tracing.call_sites import site
from qtorch.tracing.code_names import code_names
from qtorch.tracing.libraries import is_library, is_pure
from qtorch.tracing.pennylane.originals import PennyLaneQNode
from qtorch.tracing.pennylane.terms import is_plain_scalar, scaled_parts


class Reached(NamedTuple):
    """An object that the function can read, and the line that led to it. Each is reported once."""

    value: object
    site: str


class Terms(NamedTuple):
    """A container's Pauli words with coefficients, and its arrays that hold a single number.

    A Hamiltonian has thousands, so they are reported together, and not as `Reached`.
    """

    terms: list[qml.ops.SProd]
    scalars: list[Any]


class Reference(NamedTuple):
    """A way to an object: `read(holder, key)` gave `value`."""

    read: Callable[[Any, Any], object]
    holder: object
    key: object
    value: object


class Namespace(NamedTuple):
    """A mapping of attributes, in which a new name could hide one that the function reads."""

    names: Mapping[str, object]


class Printed(NamedTuple):
    """An object that the function may turn into text."""

    value: object


class Unknown(NamedTuple):
    """Something that may change unseen. The reason completes "because ..."."""

    reason: str


Finding: TypeAlias = Reached | Terms | Reference | Namespace | Printed | Unknown
Findings: TypeAlias = Iterator[Finding]

_IMMUTABLE = (
    *(int, float, complex, str, bytes, range, slice, enum.Enum, types.NoneType, types.EllipsisType),
    *(np.number, np.bool_, np.dtype, np.ufunc, torch.dtype, torch.device, types.NotImplementedType),
    *(qml.wires.Wires, qml.devices.Device, qml.devices.LegacyDevice),
)
_CONTAINERS = (tuple, frozenset, list, set, dict)
#: Libraries' classes that have no state of their own beyond their entries and attributes.
_PLAIN_CLASSES = (
    *(*_CONTAINERS, OrderedDict, defaultdict),
    *(types.SimpleNamespace, *argparse.Namespace.__mro__),
)
_MIXIN_MODULES = ("abc", "collections.abc", "enum", "typing")
#: What PennyLane's operators work out from their other attributes when it is first asked for.
_OPERATOR_CACHES = frozenset(
    """_batch_size _ndim_params _hash _pauli_rep _grouping_indices _has_overlapping_wires
    _overlapping_ops""".split()
)


def reachable(
    roots: Iterable[object],
    is_called: Callable[[nn.Module], bool],
    classes: Iterable[type] = (),
    reflection: bool = True,
) -> Findings:
    """All that can be read by calling the roots.

    Args:
        roots: Functions, or any other objects.
        is_called: Whether a torch module that is found may be called, rather than only read.
        classes: The classes of objects that the roots are given as arguments.
        reflection: Whether `getattr` and the like are taken to read every attribute. That is safe,
            but in a large package it leads to all of the package.
    """
    walk = _Walk(list(roots), is_called, reflection)
    for cls in classes:
        yield from walk.members(cls, libraries.IMPLICIT_METHODS)
    for finding in walk.run():
        yield Unknown(finding.reason + walk.site) if isinstance(finding, Unknown) else finding


class _Walk:
    """The state of one walk. A name that any of the code uses is looked up on every object."""

    def __init__(
        self, roots: list[Any], is_called: Callable[[nn.Module], bool], reflection: bool
    ) -> None:
        self._waiting, self._is_called, self._reflection = roots, is_called, reflection
        # The objects are kept, so that no other object takes their ids.
        self._seen: dict[int, object] = {}
        #: The line of the user's code that has led to the present object, if that is known.
        self.site = ""
        #: The same for objects that are waiting, by their ids, and for the names of attributes.
        self._sites: dict[int | str, str] = {}
        self._names: set[str] = set()
        self._reads_any_attribute = self._makes_text = self._makes_instances = False
        #: By id: each namespace, and the names in it that have been followed.
        self._namespaces: dict[int, tuple[Mapping[str, Any], set[str]]] = {}
        self._library_modules: list[tuple[types.ModuleType, set[str]]] = []
        #: Each with the names of Lightning's members that the code has not been seen to use.
        self._lightning_modules: list[tuple[nn.Module, set[str]]] = []
        self._called_classes: list[type] = []
        self._instances: defaultdict[type, list[object]] = defaultdict(list)

    def run(self) -> Findings:
        # Code that is found late may name attributes of objects that were found early.
        while self._waiting:
            while self._waiting:
                found = self._waiting.pop()
                if id(found) not in self._seen:
                    self._seen[id(found)] = found
                    self.site, count = self._sites.get(id(found), ""), len(self._waiting)
                    yield Reached(found, self.site)
                    try:
                        yield from self._visit(found)
                    except Exception:  # A proxy, say, may refuse to be inspected.
                        yield Unknown(f"it reads a {type(found).__name__} that cannot be inspected")
                    for each in self._waiting[count:]:
                        self._sites.setdefault(id(each), self.site)
            yield from self._named_attributes()
        for cls, instances in self._instances.items():
            if self._makes_text and _has_own(cls, *libraries.TEXT_METHODS):
                yield from map(Printed, instances)

    def _follow(self, read: Callable[[Any, Any], object], holder: object, key: object) -> Reference:
        self._waiting.append(read(holder, key))
        self._sites.setdefault(id(self._waiting[-1]), self.site)
        return Reference(read, holder, key, self._waiting[-1])

    def _enter_line(self, code: types.CodeType, name: str) -> None:
        """Go on from the line of the user's code that uses a name."""
        self.site = site(code.co_filename, code_names(code).lines.get(name)) or self.site

    def _visit(self, found: Any) -> Findings:
        """The allow-list: the rule for each kind of object."""
        if isinstance(found, (*_IMMUTABLE, Tensor, np.ndarray, np.void)):
            yield from self._value(found)
        elif isinstance(found, types.ModuleType):
            yield from self._python_module(found)
        elif isinstance(found, types.FunctionType):
            yield from self._function(found)
        elif isinstance(found, types.BuiltinFunctionType | type(np.sum)):
            yield from self._compiled_function(found)
        elif isinstance(found, types.MethodDescriptorType | types.WrapperDescriptorType):
            self._waiting.append(found.__objclass__)
            yield from self._library_name(found.__name__)
        elif isinstance(found, types.MethodType):
            self._waiting += [found.__func__, found.__self__]
        elif isinstance(found, functools.partial):
            self._waiting += [found.func, found.args, found.keywords]
            yield from self._value(found)
        elif isinstance(found, property):
            self._waiting += [found.fget, found.fset, found.fdel]
        elif isinstance(found, functools.cached_property):
            self._waiting.append(found.func)
        elif isinstance(found, classmethod | staticmethod):
            self._waiting.append(found.__func__)
            self._makes_instances |= isinstance(found, classmethod)
        elif isinstance(found, type):
            yield from self._class(found)
        elif isinstance(found, nn.Module):
            yield from self._torch_module(found)
        elif isinstance(found, inspect.BoundArguments):  # PennyLane 0.46 keeps them in operators.
            yield self._follow(getattr, found, "arguments")
        elif isinstance(found, _CONTAINERS):
            yield from self._container(found)
        # A named tuple's field reads the tuple, whose entries are followed.
        elif type(found) is not type(Reached.value):
            yield from self._instance(found)

    def _value(self, found: Any) -> Findings:
        """A number, an array or the like, with whatever a user's subclass adds to it."""
        yield from self.members(type(found), libraries.IMPLICIT_METHODS)
        if getattr(found, "__dict__", None):
            yield from self._namespace(vars(found))
        if isinstance(found, str):
            self._format_string(found)
        if isinstance(found, enum.Enum):
            self._waiting.append(found.value)
        elif isinstance(found, np.ma.MaskedArray):
            yield Unknown("it reads a masked array")
        elif isinstance(found, np.ufunc) and found.__name__.endswith("(vectorized)"):
            yield Unknown("it calls a function through numpy.frompyfunc")

    def _format_string(self, text: str) -> None:
        """A string may be a format that reads attributes, as "{0.depth}" and "%s" do."""
        for field in re.findall(r"{[^{}:]*", text):
            self._names.update(re.split(r"[.\[!]", field)[1:])
        self._makes_text |= bool(re.search(r"%\S*[sra]", text))

    def _python_module(self, module: types.ModuleType) -> Findings:
        if is_pure(module.__name__):
            self._library_modules.append((module, set()))
        elif is_library(module.__name__):
            yield Unknown(f"it uses the module {module.__name__}")
        else:
            yield from self.members(type(module), libraries.IMPLICIT_METHODS)
            yield from self._namespace(vars(module), ["__getattr__"])

    def _library_name(self, name: str) -> Findings:
        """A name that may be that of a pure library's function."""
        if name in libraries.IMPURE_NAMES:
            yield Unknown(f"it uses {name}")
        self._reads_any_attribute |= name in libraries.REFLECTIVE_NAMES
        self._makes_text |= name in libraries.TEXT_NAMES
        self._makes_instances |= name in ("type", "__class__")

    def _compiled_function(self, function: Any) -> Findings:
        name, owner = function.__name__, getattr(function, "__self__", None)
        yield from self._library_name(name)
        if not isinstance(owner, types.ModuleType | None):
            self._waiting.append(owner)
        elif owner is builtins and name not in libraries.PURE_BUILTINS:
            yield Unknown(f"it uses {name}")
        elif not is_pure(function.__module__ or "torch"):  # Some of torch's name no module.
            yield Unknown(f"it calls {function.__module__}.{name}")

    def _function(self, function: types.FunctionType) -> Findings:
        module = function.__globals__.get("__name__")
        if is_library(module):
            yield from self._library_name(function.__name__)
            if not is_pure(module):
                yield Unknown(f"it calls {module}.{function.__name__}")
            # A library's wrapper may hold the user's function, but its public functions do not.
            if not _is_published(function):
                yield from self._closure(function)
            return
        code = function.__code__
        self.site = site(code.co_filename, code.co_firstlineno) or self.site
        yield Reference(getattr, function, "__code__", code)
        yield self._follow(getattr, function, "__defaults__")
        yield self._follow(getattr, function, "__kwdefaults__")
        if vars(function):
            yield from self._namespace(vars(function))
        yield from self._closure(function)
        yield from self._code(function)

    def _closure(self, function: types.FunctionType) -> Findings:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        cells.pop("__class__", None)  # That of `super()`, whose methods the code names.
        if function.__code__ in qml.noise.partial_wires.__code__.co_consts:
            # This wrapper writes each call's wires among the arguments that it holds.
            arguments = cells.pop("arg_params").cell_contents
            self._waiting += [value for name, value in arguments.items() if name != "wires"]
        for name, cell in cells.items():
            if not is_library(function.__globals__.get("__name__")):
                self._enter_line(function.__code__, name)
            try:
                yield self._follow(getattr, cell, "cell_contents")
            except ValueError:
                yield Unknown("it reads a variable that has no value yet")

    def _code(self, function: types.FunctionType) -> Findings:
        names, space = code_names(function.__code__), function.__globals__
        for name in names.globals:
            self._enter_line(function.__code__, name)
            if name in space:
                yield self._follow(operator.getitem, space, name)
                continue
            yield Reference(operator.contains, space, name, False)
            # `getattr(qml, name)` picks a gate by its name, and reads nothing of the user's.
            picks_gate = name == "getattr" and all(
                space.get(subject) is qml for subject in names.getattr_subjects
            )
            if not picks_gate:
                yield self._follow(dict.get, vars(builtins), name)
        for name in names.imports:
            self._enter_line(function.__code__, name)
            for module in {name, name.partition(".")[0]}:
                if module in sys.modules:
                    yield self._follow(operator.getitem, sys.modules, module)
                else:
                    yield Unknown(f"it imports {name or 'from its own package'}")
        for name in names.attributes:
            self._enter_line(function.__code__, name)
            self._sites.setdefault(name, self.site)
            yield from self._library_name(name)
        for text in names.strings:
            self._format_string(text)
        self._names |= names.attributes
        self._makes_text |= names.formats
        self._reads_any_attribute |= names.matches_classes

    def _class(self, cls: type) -> Findings:
        """A class as a value, which the function may call."""
        if is_library(cls.__module__):
            yield from self._library_name(cls.__name__)
        if not all(map(_is_understood, cls.__mro__)):
            yield Unknown(f"it uses the class {cls.__name__}")
        if issubclass(cls, enum.Enum):
            self._waiting.extend(cls)
        yield from self.members(type(cls), libraries.IMPLICIT_METHODS)
        self._called_classes.append(cls)
        wanted = libraries.IMPLICIT_METHODS | libraries.CONSTRUCTORS
        yield from self.members(cls, None if _extends_library(cls) else wanted)

    def members(self, cls: type, wanted: Iterable[str] | None) -> Findings:
        """The wanted members of a class, or all with None, and later those that the code names."""
        for base in cls.__mro__:
            if is_library(base.__module__):
                continue
            if id(base) not in self._namespaces and cls is base:
                yield Reference(getattr, cls, "__mro__", cls.__mro__)
            members: Mapping[str, Any] = vars(base)
            if wanted is None:
                chosen = [name for name in members if _may_be_called_by_a_library(name)]
            else:
                chosen = [name for name in wanted if not _is_generated(name, members.get(name))]
            yield from self._namespace(members, chosen, base)

    def _container(self, found: Any) -> Findings:
        terms, scalars = list[qml.ops.SProd](), list[Any]()
        for entry in found:
            if (parts := scaled_parts(entry)) is not None:
                terms += parts
            else:
                (scalars if is_plain_scalar(entry) else self._waiting).append(entry)
        if terms or scalars:
            yield Terms(terms, scalars)
        if isinstance(found, dict):
            self._waiting.extend(found.values())
        if isinstance(found, defaultdict):
            yield self._follow(getattr, found, "default_factory")
        if not is_library(type(found).__module__):
            yield from self.members(type(found), libraries.IMPLICIT_METHODS)
            yield from self._namespace(vars(found)) if hasattr(found, "__dict__") else ()

    def _instance(self, found: Any) -> Findings:
        """An object of a class that is written in Python, and keeps its state in `__dict__`."""
        cls = type(found)
        is_plain = hasattr(found, "__dict__") and all(map(_keeps_state_in_dict, cls.__mro__))
        if not is_plain or isinstance(found, PennyLaneQNode):
            yield Unknown(
                f"it reads an object of the class {cls.__name__}, which may change unseen"
            )
            return
        yield Reference(getattr, found, "__class__", cls)
        if _extends_library(cls):  # The library's code may read anything, without naming it.
            yield from self.members(cls, None)
            for name in vars(found).keys() - _OPERATOR_CACHES:
                yield self._follow(operator.getitem, vars(found), name)
            return
        yield from self.members(cls, libraries.IMPLICIT_METHODS)
        yield Reference(getattr, found, "__dict__", vars(found))
        yield from self._namespace(vars(found))
        # Two dataclasses or namespaces may be compared, which reads fields without naming them.
        if self._instances[cls] and _has_own(cls, "__eq__"):
            self._names.update(vars(found))
        self._instances[cls].append(found)

    def _torch_module(self, module: nn.Module) -> Findings:
        cls, is_called = type(module), self._is_called(module)
        yield Reference(getattr, module, "__class__", cls)
        yield Reference(getattr, module, "__dict__", vars(module))
        yield from self.members(cls, libraries.IMPLICIT_METHODS)
        if unread := _lightning_members(cls):
            self._lightning_modules.append((module, unread))
        if is_called:
            self._waiting += forward_hooks(module)
            if "forward" not in unread:  # Lightning's own only raises an error.
                self._waiting.append(forward_of(cls))
            yield from self.members(cls, ["forward"])
        # A library's own modules may read any of their children and attributes.
        is_container = isinstance(module, nn.Sequential | nn.ModuleList | nn.ModuleDict)
        is_container |= isinstance(module, nn.ParameterList | nn.ParameterDict)
        wanted = ["forward"] if is_called else []
        if is_container or (is_called and _extends_library(cls)):
            self._waiting += registries(module)
            wanted += [name for name in vars(module) if not name.startswith("_")]
        yield from self._namespace(vars(module), wanted)
        for registry in registries(module):
            yield from self._namespace(registry)

    def _namespace(
        self, space: Mapping[str, Any], wanted: Iterable[str] = (), owner: object = None
    ) -> Findings:
        """Follow the wanted names now, and later those that the code uses."""
        key = id(space if owner is None else owner)  # `vars` of a class is a new object each time.
        if key not in self._namespaces:
            self._namespaces[key] = space, set()
            yield Namespace(space)
        space, followed = self._namespaces[key]
        for name in (space.keys() & wanted) - followed:
            followed.add(name)
            yield self._follow(operator.getitem, space, name)

    def _named_attributes(self) -> Findings:
        self.site = ""
        if self._makes_text:
            self._names.add("extra_repr")
            for cls in self._called_classes:  # Their instances do not exist yet, to be printed.
                yield from self.members(cls, libraries.TEXT_METHODS)
        if self._makes_instances:  # As `type(config)()` or a class method may.
            for cls in self._instances:
                yield from self.members(cls, libraries.CONSTRUCTORS)
        for module, unread in self._lightning_modules:
            for name in unread & self._names:
                unread.remove(name)
                self.site = self._sites.get(name, "")
                if name in libraries.LIGHTNING_PROPERTIES:
                    yield self._follow(getattr, module, name)
                else:
                    yield Unknown(f"it uses Lightning's {name}")
        everything = self._reflection and self._reads_any_attribute
        for space, followed in self._namespaces.values():
            for name in space.keys() - followed:
                if name in self._names or (everything and not name.startswith("__")):
                    followed.add(name)
                    self.site = self._sites.get(name, "")
                    yield self._follow(operator.getitem, space, name)
        for library, followed in self._library_modules:
            for name in (vars(library).keys() & self._names) - followed:
                followed.add(name)
                value = vars(library)[name]
                yield Reference(operator.getitem, vars(library), name, value)
                # Only a submodule, or something that the user has put there, leads any further.
                if isinstance(value, types.ModuleType) or not _is_a_librarys_own(value):
                    self._waiting.append(value)
                    self._sites.setdefault(id(value), self._sites.get(name, ""))


def _is_a_librarys_own(value: object) -> bool:
    if isinstance(value, (*_CONTAINERS, Tensor, np.ndarray, types.SimpleNamespace)):
        return False
    return is_library(getattr(value, "__module__", None) or type(value).__module__)


def _is_published(function: types.FunctionType) -> bool:
    module = sys.modules.get(function.__module__)
    return is_library(function.__module__) and getattr(module, function.__name__, None) is function


def _is_understood(base: type) -> bool:
    if issubclass(base, Exception):  # Such as the one that a frozen dataclass raises.
        return True
    return base in _PLAIN_CLASSES or is_pure(base.__module__) or not is_library(base.__module__)


def _keeps_state_in_dict(base: type) -> bool:
    if base in _PLAIN_CLASSES or base.__module__ in _MIXIN_MODULES:
        return True
    is_compiled = isinstance(vars(base).get("__new__"), types.BuiltinFunctionType)
    return _is_understood(base) and not (is_compiled or vars(base).get("__slots__"))


def _extends_library(cls: type) -> bool:
    """Whether a class has a library's code that may use its members, as an `Operator` has."""
    return any(
        is_pure(base.__module__)
        and base.__module__ not in _MIXIN_MODULES
        and base not in (*_PLAIN_CLASSES, nn.Module)
        for base in cls.__mro__
    )


def _lightning_members(cls: type[nn.Module]) -> set[str]:
    """The public members that a module's class inherits from a library that is not pure."""
    names: set[str] = set()
    for base in reversed(cls.__mro__):
        own = {name for name in vars(base) if not name.startswith("_")}
        is_impure = is_library(base.__module__) and not is_pure(base.__module__)
        names = names | own if is_impure else names - own
    return names - libraries.TENSOR_CONVERSIONS


def _may_be_called_by_a_library(name: str) -> bool:
    if name.startswith("__"):
        return name in libraries.IMPLICIT_METHODS | libraries.CONSTRUCTORS
    return name != "_abc_impl"


def _is_generated(name: str, member: object) -> bool:
    """Whether this is a dataclass's own method that names fields which may never be read."""
    code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
    is_generated = code is not None and code.co_filename == "<string>"
    return is_generated and name in ("__eq__", "__hash__", "__repr__")


def _has_own(cls: type, *methods: str) -> bool:
    return any(getattr(cls, name) is not getattr(object, name) for name in methods)


def forward_of(cls: type[nn.Module]) -> object:
    """The `forward` of a module's class. That of a scripted module refuses `getattr`."""
    return inspect.getattr_static(cls, "forward")
