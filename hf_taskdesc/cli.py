"""The `taskdesc` command. It only parses: each command is a function of the package, imported when needed."""

import argparse
import os
import sys
import textwrap
from dataclasses import fields
from typing import Any, NoReturn

import hf_taskdesc
from data_builders.errors import TaskDescError
from hf_taskdesc.settings import GROUPS

_RECIPE_COMMANDS = {
    "sweep": "Run a recipe's grid, then write its report.",
    "train": "Train and score one model.",
    "eval": "Score a model without training it.",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise TaskDescError(f"{message}. See `{self.prog} --help`.")


def main(argv: list[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except (TaskDescError, OSError) as error:
        from data_builders.terminal import notice

        if os.environ.get("TASKDESC_DEBUG"):
            raise
        notice(f"Error: {error}")
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to go on.", file=sys.stderr)
        return 130


def _run(argv: list[str]) -> int:
    parser = _parser()
    namespace, rest = parser.parse_known_args(argv or ["--help"])
    options = vars(namespace)
    command, function = options.pop("command"), options.pop("function")
    if command in _RECIPE_COMMANDS:
        options |= parse_overrides(rest)
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    getattr(hf_taskdesc, function)(**options)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="taskdesc", description="Does a task description help or hurt in-context learning?")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, function: str, summary: str, **kwargs: Any) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary, **kwargs)
        command.set_defaults(function=function)
        return command

    for name, summary in _RECIPE_COMMANDS.items():
        command = add(name, f"run_{name}", summary, epilog=_keys_help())
        command.add_argument("--config", metavar="RECIPE", help="a YAML file, or a packaged recipes/… path")
        command.add_argument("--output_dir", metavar="DIR", default=argparse.SUPPRESS, help="where the files go")
        if name == "sweep":
            command.add_argument("--dry_run", "--dry-run", action="store_true", help="list the cells and their cost")
            command.add_argument("--workers", type=int, metavar="N", help="cells at once (default: GPUs, or cores)")

    command = add("report", "write_report", "Write report.html and figures/ from an output folder's results.")
    command.add_argument("folder", metavar="DIR")
    return parser


def _keys_help() -> str:
    lines = [
        "Any recipe key can be overridden as `--key value`: those of transformers.TrainingArguments, and those below.",
        "Several values make a key an axis of the grid, as in `--seeds 0 1 2` or `--info_nats 0 1.39`.",
    ]
    for group in GROUPS:
        lines += ["", f"{group.__doc__}:"]
        for field in fields(group):
            default = "" if field.default is None else f" [{field.default}]"
            start = f"  --{field.name}".ljust(31) + " "
            text = field.metadata["help"] + default
            lines += textwrap.wrap(text, 116, initial_indent=start, subsequent_indent=" " * 32)
    return "\n".join(lines)


def parse_overrides(words: list[str]) -> dict[str, Any]:
    """`--key value`, `--key=value`, `--key one two` and `--flag`. Values stay text until the key's type is known."""
    given: dict[str, list[Any]] = {}
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            key = name.replace("-", "_")
            given[key] = [_value(key, value)] if equals else []
        elif given:
            given[key].append(_value(key, word))
        else:
            raise TaskDescError(f"Expected `--key value`, not '{word}'. A recipe is given as `--config {word}`.")
    return {key: values[0] if len(values) == 1 else values or True for key, values in given.items()}


def _value(key: str, word: str) -> Any:
    if word.startswith(("[", "{")):
        from data_builders.files import parse_yaml

        return parse_yaml(word, f"--{key}")
    return None if word in ("null", "None") else word
