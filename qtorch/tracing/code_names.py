"""The names that a function's code uses, read from its bytecode without running it."""

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple


class CodeNames(NamedTuple):
    """What a code object and the code nested in it refer to.

    Attributes:
        globals: The global and built-in names.
        attributes: Every other name, which may be an attribute of any object.
        imports: The modules of its import statements.
        strings: Its string constants.
        getattr_subjects: For each use of `getattr`, the global that is its first argument, or "".
        formats: Whether it has an f-string.
        matches_classes: Whether it has a class pattern, which reads attributes that it does not
            name.
        lines: The first line that uses each name, or each of a closure's variables.
    """

    globals: frozenset[str]
    attributes: frozenset[str]
    imports: frozenset[str]
    strings: frozenset[str]
    getattr_subjects: frozenset[str]
    formats: bool
    matches_classes: bool
    lines: dict[str, int | None]


@functools.lru_cache(maxsize=4096)
def code_names(code: CodeType) -> CodeNames:
    """The names in some code. An opcode that a later Python adds counts as reading an attribute."""
    nested = list(_with_nested(code))
    instructions = [instruction for each in nested for instruction in dis.get_instructions(each)]
    named = [instruction for instruction in instructions if instruction.opcode in dis.hasname]
    imports = {each.argval for each in named if each.opname == "IMPORT_NAME"}
    subjects = {
        following.argval if _is_global(following) else ""
        for instruction, following in itertools.pairwise(instructions)
        if _is_global(instruction) and instruction.argval == "getattr"
    }
    return CodeNames(
        frozenset(each.argval for each in named if _is_global(each)),
        frozenset(
            each.argval for each in named if not _is_global(each) and each.opname != "IMPORT_NAME"
        ),
        frozenset(imports),
        frozenset(value for each in nested for value in each.co_consts if isinstance(value, str)),
        frozenset(subjects),
        any(each.opname.startswith("FORMAT_") for each in instructions),
        any(each.opname == "MATCH_CLASS" for each in instructions),
        {
            each.argval: each.positions and each.positions.lineno
            for each in reversed(instructions)
            if each.opcode in dis.hasname or each.opname == "LOAD_DEREF"
        },
    )


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _is_global(instruction: dis.Instruction) -> bool:
    return "_GLOBAL" in instruction.opname or instruction.opname == "LOAD_NAME"
