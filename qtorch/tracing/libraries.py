"""Which code is a library's, and what a traced function may use of it.

A library's code is never read. All other code is the user's, wherever it is installed.
"""

import operator
import sys

#: Their functions depend on their arguments alone, apart from `IMPURE_NAMES` and from random
#: numbers, which show in the state of the global generators.
_PURE = frozenset(
    """abc builtins cmath collections _collections _collections_abc enum functools _functools
    itertools math numbers operator _operator typing autograd autoray numpy pennylane qtorch
    torch""".split()
)
_LIGHTNING = frozenset("lightning lightning_fabric pytorch_lightning".split())
_LIBRARIES = _PURE | _LIGHTNING | (sys.stdlib_module_names - {"__main__"})

#: The functions of `builtins` that a traced function may call. It may use all of the classes.
PURE_BUILTINS = frozenset(
    """abs all any ascii bin callable chr dir divmod format getattr hasattr hash hex isinstance
    issubclass iter len max min next oct ord pow repr round sorted sum vars""".split()
)
#: The names by which the pure libraries reach files, generators, devices or their own settings.
IMPURE_NAMES = frozenset(
    """random manual_seed initial_seed get_rng_state load loadtxt genfromtxt fromfile fromregex
    from_file memmap save savetxt savez tofile open execute grad requires_grad backends datetime64
    geterr get_num_threads get_default_device get_float32_matmul_precision is_autocast_enabled
    is_inference_mode_enabled are_deterministic_algorithms_enabled enabled_graph
    __globals__ __builtins__ __closure__ __subclasses__""".split()
)
#: With one of these, a function may read attributes that its code does not name.
REFLECTIVE_NAMES = frozenset(
    """getattr vars dir __dict__ __getattribute__ __getattr__ __getstate__ attrgetter methodcaller
    children named_children modules named_modules get_submodule parameters named_parameters
    get_parameter buffers named_buffers get_buffer state_dict""".split()
)
#: With one of these, a function may read an object through the text that stands for it.
TEXT_NAMES = frozenset("repr str ascii format format_map".split())

#: What a traced function may read of a LightningModule. Lightning's other members are unknown.
LIGHTNING_PROPERTIES = frozenset("hparams device dtype on_gpu current_epoch global_step".split())
#: Lightning's members that code seldom means, since tensors have methods of the same names.
TENSOR_CONVERSIONS = frozenset("to type cpu cuda float double half".split())

_OPERATORS = [name.strip("_") for name in vars(operator) if name.startswith("__")]
#: The methods that Python, NumPy and torch call on an object without the code naming them.
IMPLICIT_METHODS = frozenset(
    [
        *(f"__{name}__" for name in _OPERATORS if callable(getattr(operator, f"__{name}__"))),
        *(f"__r{name}__" for name in _OPERATORS if f"i{name}" in _OPERATORS),
        *"""__bool__ __int__ __float__ __complex__ __bytes__ __round__ __trunc__ __floor__ __ceil__
        __divmod__ __rdivmod__ __hash__ __len__ __iter__ __next__ __reversed__ __missing__ keys
        __getattr__ __getattribute__ __setattr__ __delattr__ __get__ __set__ __enter__ __exit__
        __instancecheck__ __subclasscheck__ __class_getitem__ __buffer__ __array__
        __array_interface__ __array_ufunc__ __array_function__ __torch_function__""".split(),
    ]
)
#: The methods by which an object becomes text.
TEXT_METHODS = ("__repr__", "__str__", "__format__")
#: The methods that run when a class is called.
CONSTRUCTORS = frozenset(["__new__", "__init__", "__post_init__"])


def is_library(module: object) -> bool:
    """Whether a module, given by its name, is a library's."""
    return str(module).partition(".")[0] in _LIBRARIES


def is_pure(module: object) -> bool:
    """Whether it is a library's whose functions a traced function may call."""
    package, *inner = str(module).split(".")
    return package in _PURE and "random" not in inner[:2]
