"""Every option but Lightning's own. This file imports no torch, so `--help` answers at once."""

import argparse
import difflib
import json
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import yaml
from jsonargparse import ArgumentParser, DefaultHelpFormatter, Namespace

from qtorch.training.errors import UsageError
from qtorch.training.model_options import ModelOptions
from qtorch.training.options import SPLITTING, DataOptions, Request

COMMANDS = {
    "fit": "Train on a table, or on a built-in top-hat, and test the result.",
    "validate": "Score a checkpoint on its validation rows, or on another table.",
    "test": "Score a checkpoint on its test rows, or on another table.",
    "predict": "Write a checkpoint's prediction for every row of a table.",
    "formula": "Find the formula that gives one column of a table from the others.",
    "export": "Write a checkpoint as ONNX, from raw columns to predictions.",
    "devices": "List the quantum computers, or a checkpoint's cost and score on each.",
}

_TRAINER_HELP = """Every argument of Lightning's Trainer is an option too, such as
--trainer.max_epochs N, --trainer.default_root_dir FOLDER (default: qtorch_runs),
--trainer.accelerator cpu and --trainer.devices 2. --print_config lists them all."""

_COLUMN_OPTIONS = tuple(
    f"data.{name}" for name in ("target", "categorical", "numeric", "ignore", "missing")
)
_TEXT_OPTIONS = (
    "data.target",
    "data.separator",
    "data.path",
    "data.val_path",
    "data.test_path",
    "data.group",
    "data.missing",
    "data.sheet",
    "ckpt_path",
    "output",
)

_TYPE_NAMES: dict[object, str] = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
}
_NETWORK_ARGUMENT = re.compile(r"^--model\.network\.(init_args\.)?")


@dataclass(frozen=True)
class BackendOptions:
    """Where the circuits run. A checkpoint never remembers this.

    Args:
        name: simulator, emulator, braket (costs money), or a local PennyLane simulator.
            ionq-emulator and ionq are emulator and braket with the device Forte-1.
        shots: Measurements a circuit. The simulator is exact without; hardware takes 100.
        noise_model: simulator: a device, such as Garnet, whose emulator's mean it then gives.
        max_cost: The most that this command may spend, in US dollars. Required for braket.
        device: Hardware: the machine, such as Garnet. qtorch devices lists them.
        gradient: With shots: how to train, by parameter-shift unless given.
        correct_readout: true undoes a device's readout error, from its calibration.
        pack: Hardware: false gives each circuit the machine to itself.
        interpolate: Hardware: false measures every row, not a few nodes.
        program_sets: Hardware: false sends each circuit as a task of its own.
        debias: Hardware: true turns on IonQ's error mitigation, which needs 2,500 shots.
        journal: braket: the folder that records tasks, so that none is paid for twice.
        resume: braket: false pays afresh for the tasks of an unfinished command.
        s3_folder: braket: where Braket puts results, as s3://bucket/prefix.
    """

    name: str = "simulator"
    shots: int | None = None
    noise_model: str | None = None
    max_cost: float | None = None
    device: str | None = None
    gradient: Literal["parameter-shift", "spsa", "simulated"] | None = None
    correct_readout: bool | None = None
    pack: bool | None = None
    interpolate: bool | None = None
    program_sets: bool | None = None
    debias: bool | None = None
    journal: str | None = None
    resume: bool | None = None
    s3_folder: str | None = None


_SECTIONS = {"data": DataOptions, "model": ModelOptions, "backend": BackendOptions}
#: The flag of each option's bare name. A name in several sections maps to the first.
_FLAGS = {f.name: f"{s}.{f.name}" for s in reversed(_SECTIONS) for f in fields(_SECTIONS[s])}


def with_flags(message: str) -> str:
    """The message with each option that it names in backticks written as the command takes it.

    Examples:
        >>> with_flags("Give `target`, `solver=lm` or `trainer.max_steps`, but not `x`.")
        'Give --data.target, --model.solver lm or --trainer.max_steps, but not `x`.'
    """

    def flag(match: re.Match[str]) -> str:
        name = _FLAGS.get(match[1], match[1])
        known = name.partition(".")[0] in (*_SECTIONS, "trainer", "ckpt_path", "output")
        return f"--{name}{'' if match[2] is None else ' ' + match[2]}" if known else match[0]

    return re.sub(r"`([\w.*]+)(?:=([^`]*))?`", flag, message)


class _Formatter(DefaultHelpFormatter):
    """Leaves out the types, and lists the files and the target before the ways to read them."""

    def _get_help_string(self, action: argparse.Action) -> str:
        text = action.help or ""
        if action.default not in (None, False, (), argparse.SUPPRESS):
            text += " Default: %(default)s."
        return text

    def add_arguments(self, actions: Iterable[argparse.Action]) -> None:
        first = [f"data.{name}" for name in DataOptions.__annotations__]
        super().add_arguments(sorted(actions, key=lambda action: action.dest not in first))


def add_options(parser: ArgumentParser) -> None:
    """Add the options that all commands take, so that one config serves them all."""
    parser.add_argument(
        "--ckpt_path",
        type=str | None,
        metavar="FILE",
        help="A checkpoint. For fit, last.ckpt resumes its run and best.ckpt is fine-tuned.",
    )
    parser.add_argument(
        "--output", type=str | None, metavar="FILE", help="predict and export: the file to write."
    )
    parser.add_argument(
        "--seed_everything",
        type=int | bool | None,
        metavar="N",
        help="Decides the split, the first weights and the batches. 0 unless given.",
    )
    parser.add_argument(
        "--folds", type=int | None, metavar="K", help="fit: cross-validate, for error bars."
    )
    parser.add_argument(
        "--repeats", type=int | None, metavar="N", help="fit: repeat with N seeds, for error bars."
    )
    parser.add_argument(
        "--estimate_only", action="store_true", help="Print the cost on hardware and stop."
    )
    for name, options in _SECTIONS.items():
        parser.add_class_arguments(options, name, instantiate=False)


def _add_formula_options(parser: ArgumentParser) -> None:
    """Add the options that read one table of numbers, and none that concern training."""
    add = parser.add_argument
    add("--seconds", type=float, default=30, metavar="S", help="The longest search.")
    add("--seed_everything", type=int | None, metavar="N", help="Its seed. 0 unless given.")
    add("--ckpt_path", type=str | None, metavar="FILE", help="Read a run of --model.solver lm.")
    unused = {*SPLITTING, "val_path", "test_path", "task", "categorical"}
    parser.add_class_arguments(DataOptions, "data", instantiate=False, skip=unused)
    helps = {
        "data.path": "A table, or an .npz file with the arrays x and y.",
        "data.target": "The column to explain, by name or number.",
    }
    for action in parser._actions:
        action.help = helps.get(action.dest, action.help)


def quick_parser(command: str) -> ArgumentParser:
    """A parser without the `--trainer.*` options, whose import takes seconds."""
    parser = ArgumentParser(**parser_settings(command), print_config=None)
    parser.add_argument("--config", action="config", metavar="FILE", help="Options as YAML.")
    (_add_formula_options if command == "formula" else add_options)(parser)
    return parser


def parser_settings(command: str) -> dict[str, Any]:
    """The arguments of a command's parser."""
    return {
        "prog": f"qtorch {command}",
        "usage": f"qtorch {command} [--config FILE] [--OPTION VALUE ...]",
        "description": COMMANDS[command],
        "epilog": None if command == "formula" else _TRAINER_HELP,
        "formatter_class": _Formatter,
        "exit_on_error": False,
        "allow_abbrev": False,
    }


def parse(parser: ArgumentParser, args: Sequence[str], defaults: bool = True) -> Namespace:
    """`parse_args`, where options win over configs in any order and a mistake gets a hint."""
    splitter = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    splitter.add_argument("-c", "--config", action="append", default=[])
    for name in dict.fromkeys(_COLUMN_OPTIONS + _TEXT_OPTIONS):
        reader = _quote_column_names if name in _COLUMN_OPTIONS else str
        splitter.add_argument(f"--{name}", type=reader, default=argparse.SUPPRESS)
    known, options = splitter.parse_known_args(args)
    options = [_NETWORK_ARGUMENT.sub("--model.network_args.", option) for option in options]
    typed = vars(known)
    configs = typed.pop("config")
    first = [f"--config={path}" for path in configs] + [f"--{k}={v}" for k, v in typed.items()]
    try:
        config = parser.parse_args(first + options, defaults=defaults)
    except argparse.ArgumentError as error:
        raise UsageError(_explain_error(str(error), parser, first + options, configs)) from error
    # jsonargparse reads all text as YAML, in which a name such as "#goals" is a comment.
    for name, text in (_raw_config_values(configs) | typed).items():
        unset = text == "null" and name != "data.target"
        if name in _TEXT_OPTIONS and config.get(name) is None and not unset:
            config[name] = text
    return config


def _quote_column_names(text: str) -> str:
    """A list with its names quoted, lest YAML read `No` as false and `010` as 8."""
    try:
        names = yaml.load(text, yaml.BaseLoader) if text.startswith("[") else None
    except yaml.YAMLError:
        return text
    flat = isinstance(names, list) and all(isinstance(name, str) for name in names)
    return json.dumps(names, ensure_ascii=False) if flat else text


def _raw_config_values(configs: list[str]) -> dict[str, object]:
    """The options of these configs as they are written, under their dotted names."""
    found: dict[str, object] = {}
    for path in (Path(path).expanduser() for path in configs):
        options = (yaml.safe_load(path.read_bytes()) if path.is_file() else None) or {}
        found |= options
        if isinstance(options.get("data"), dict):  # The section may be a config's path instead.
            found |= {f"data.{name}": value for name, value in options["data"].items()}
    return found


def parse_request(parser: ArgumentParser, args: Sequence[str]) -> Request:
    """The options that the arguments and their configs set, leaving out nulls."""
    config = parse(parser, args, defaults=False)
    config.pop("seconds", None)  # Only `qtorch formula` has this option; `Request` does not.
    request = Request(**yaml.safe_load(parser.dump(config, skip_none=True, skip_validation=True)))
    if isinstance(network := request.model.get("network"), dict):  # LightningCLI's class_path.
        if "class_path" not in network or set(network) - {"class_path", "init_args"}:
            raise UsageError("`model.network` must be a name, or a class_path with its init_args.")
        arguments = (network.get("init_args") or {}) | request.model.get("network_args", {})
        request.model.update(network=network["class_path"], network_args=arguments)
    if isinstance(request.seed_everything, bool):  # As in Lightning's own configs.
        return replace(request, seed_everything=None)
    if not 0 <= (request.seed_everything or 0) < 2**32:
        raise UsageError(f"--seed_everything {request.seed_everything} must be from 0 to 2^32 - 1.")
    return request


def _explain_error(error: str, parser: ArgumentParser, args: list[str], configs: list[str]) -> str:
    known = [name for action in parser._actions for name in action.option_strings]
    known += re.findall(r"--trainer\.\w+", parser.epilog or "")
    # Match two levels only: Lightning's options nest further, as in --trainer.logger.save_dir.
    typed = [match[0] for arg in args if (match := re.match(r"--[\w-]+(\.[\w-]+)?", arg))]
    for name in typed:
        if name not in known:
            if parser.prog == "qtorch formula" and _is_for_training(name):
                return f"{name} means nothing to qtorch formula. --help lists its options."
            endings = [other for other in known if other.endswith("." + name.lstrip("-"))]
            near = endings or difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {near[0]}?" if near else "--help lists the options."
            return f"There is no option {name}. {hint}"
    if stray := re.match(r"unrecognized arguments: (.*)", error, re.IGNORECASE):
        return (
            f"No option stands before {stray[1]!r}. Name a table as --data.path FILE, and put "
            "quotes around a value with spaces."
        )
    where = f" (with --config {', '.join(configs)})" if configs else ""
    wrong = re.match(r'Parser key "([\w.]+)"', error)
    hints = (getattr(a, "_typehint", None) for a in parser._actions if wrong and a.dest == wrong[1])
    if wrong and None not in (kinds := _describe_type(next(hints, None))):
        value = error.rpartition("value: ")[2][:80]
        return f"--{wrong[1]} cannot be {value}{where}. Give {' or '.join(map(str, kinds))}."
    return textwrap.shorten(error, 400, placeholder=" ...") + where


def _is_for_training(flag: str) -> bool:
    return flag.startswith("--trainer.") or flag in quick_parser("fit")._option_string_actions


def _describe_type(hint: object) -> list[str | None]:
    """The values that a type accepts, in words. None marks a class, left to jsonargparse."""
    if get_origin(hint) is Literal:
        return [str(choice) for choice in get_args(hint)]
    if get_origin(hint) is list:
        return [
            'a list such as "[2,5,1]"' if None not in _describe_type(get_args(hint)[0]) else None
        ]
    if members := [member for member in get_args(hint) if member is not type(None)]:
        return [words for member in members for words in _describe_type(member)]
    return [_TYPE_NAMES.get(hint)]
