"""Parse the `taskdesc` command line. Each command is a function of the package, imported when it is needed."""

import argparse
import atexit
import gc
import io
import os
import re
import sys
import textwrap
import traceback
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import Field, fields
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, get_args, get_origin

import hf_taskdesc
from data_builders.errors import TaskDescError
from hf_taskdesc.settings.audit_and_search_parts import AUDIT_GROUPS, PREDICT_GROUPS, SEARCH_GROUPS, TableSettings
from hf_taskdesc.settings.built_ins import FAMILIES, FAMILY_KEYS
from hf_taskdesc.settings.predictor_parts import LOCAL
from hf_taskdesc.settings.run_parts import GROUPS

_RECIPE_COMMANDS = {
    "sweep": "Run a recipe's grid, then write its report.",
    "train": "Train and score one model.",
    "eval": "Score a model without training it.",
}
_DATA_HELP = "inputs and outputs: CSV, TSV, .txt, JSON, JSON Lines, xlsx or Parquet (up to 20 MB), or a Hub dataset"
_CONFIRM_HELP = "the run's {}, if it is your own: no code runs on a folder's word alone"
_DESCRIPTIONS_HELP = "YAML that maps names to texts, or to whole prompts as in {system: …, user: …} or {messages: […]}"
_USUAL_MAX_LOSS = 0.05
_ALLOCATIONS_A_COLLECTION = 20_000


class _Parser(argparse.ArgumentParser):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter, **kwargs)

    def error(self, message: str) -> NoReturn:
        raise TaskDescError(f"{message}. See `{self.prog} --help`.")


def main(argv: list[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 for an audit's failed gate, and 2 for any error."""
    # Python would walk through all of torch and transformers several times, and again at exit: two seconds in all.
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a console that lacks a character must not stop a run
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except (TaskDescError, OSError) as error:
        from data_builders.support.terminal import failure

        if os.environ.get("TASKDESC_DEBUG"):
            raise
        failure(f"Error: {error}")
        return 2
    except Exception:
        if os.environ.get("TASKDESC_DEBUG"):
            raise
        traceback.print_exc()
        return 2  # Python's own status would be 1, which reads as a gate's verdict
    except KeyboardInterrupt:
        print("\nInterrupted. Run the same command again to go on.", file=sys.stderr)
        return 130


def _run(argv: list[str]) -> int:
    _check_once(argv)
    parser = _parser(argv)
    namespace, rest = parser.parse_known_args(argv or ["--help"])
    options = vars(namespace)
    command, function = options.pop("command"), options.pop("function")
    if command in _RECIPE_COMMANDS:
        options |= parse_overrides(rest)
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if command == "audit":
        return _audit(options)
    getattr(hf_taskdesc, function)(**options)
    return 0


def _check_once(argv: list[str]) -> None:
    """Refuse a repeated option: its last value would win, and two values would seem to have been compared."""
    flags = Counter(word[2:].partition("=")[0].replace("-", "_") for word in argv if re.match(r"--[\w.-]+(=|$)", word))
    for flag, times in flags.items():
        if times > 1:
            raise TaskDescError(
                f"--{flag} is given twice. Where it takes several values, list them after one --{flag}."
            )


def _audit(options: dict[str, Any]) -> int:
    if "data" not in options:
        options["data"] = _data_taken_by_a_list(options)
    if options.pop("fail_if_hurts", False):
        options.setdefault("max_loss", _USUAL_MAX_LOSS)
    gate = hf_taskdesc.run_audit(**options).get("gate")
    return {"pass": 0, "fail": 1, "unjudged": 2}[gate["status"]] if gate else 0


def _data_taken_by_a_list(options: dict[str, Any]) -> str:
    """Take DATA back from an option that lists values, as in `--endpoint URL pairs.csv`."""
    models = options.get("model_name_or_path", [])
    for key, form in (("shots", r"-?\d+"), ("endpoint", f"https?://.*|{LOCAL}"), ("api_key_env", r"\w+")):
        values = options.get(key, [])
        is_one_too_many = key != "shots" and len(values) > len(models)
        if len(values) > 1 and (is_one_too_many or not re.fullmatch(form, values[-1])):
            return values.pop()
    if len(columns := options.get("group_by", [])) > 1 and Path(columns[-1]).exists():
        return columns.pop()
    if len(models) < 2:
        raise TaskDescError("the following arguments are required: DATA. See `taskdesc audit --help`.")
    return models.pop()


def _parser(argv: list[str]) -> argparse.ArgumentParser:
    parser = _Parser(prog="taskdesc", description="Does a task description help or hurt in-context learning?")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    for name, summary in _RECIPE_COMMANDS.items():
        command = _add(commands, name, f"run_{name}", summary, epilog=_keys_help())
        command.add_argument("--config", metavar="RECIPE", help="a YAML file, or a packaged recipes/… path")
        command.add_argument("--output_dir", metavar="DIR", help="where the files go")
        if name == "train":
            command.add_argument("--dry_run", "--dry-run", action="store_true", help="show an example and its loss")
        if name == "eval":
            command.add_argument("--dry_run", "--dry-run", action="store_true", help="show a prompt and the counts")
        if name == "sweep":
            command.add_argument("--dry_run", "--dry-run", action="store_true", help="list the cells and their tokens")
            command.add_argument("--workers", type=int, metavar="N", help="cells at once (default: GPUs, or cores)")
            slurm_help = "run as a job array, as in '{partition: gpu, gpus_per_node: 1, timeout_min: 240}'"
            command.add_argument(
                "--slurm", type=partial(_value, "slurm"), nargs="?", const={}, metavar="OPTIONS", help=slurm_help
            )

    command = _add(commands, "predict", "run_predict", "Have a model answer a file of inputs.")
    command.add_argument("data", metavar="DATA", help="inputs, in any file or dataset that `train` reads")
    command.add_argument("--descriptions", metavar="FILE", help=f"{_DESCRIPTIONS_HELP}. `full` or the first is sent")
    command.add_argument("--output_dir", metavar="DIR", help="where replies.jsonl goes")
    command.add_argument("--dry_run", "--dry-run", action="store_true", help="show a prompt and the count")
    _add_settings(command, PREDICT_GROUPS)

    command = _add(commands, "audit", "run_audit", "Find out whether your own task descriptions help or hurt.")
    command.add_argument("data", metavar="DATA", nargs="?", help=_DATA_HELP)
    command.add_argument("--descriptions", metavar="FILE", required=True, help=_DESCRIPTIONS_HELP)
    command.add_argument("--output_dir", metavar="DIR", help="where the files go")
    command.add_argument("--dry_run", "--dry-run", action="store_true", help="show a prompt, the calls and the tokens")
    command.add_argument("--fail_if_hurts", action="store_true", help=f"the same as --max_loss {_USUAL_MAX_LOSS}")
    _add_settings(command, AUDIT_GROUPS, lists=("shots", "model_name_or_path", "endpoint", "api_key_env", "group_by"))

    command = _add(commands, "search", "run_search", "Find a better description, and test it on sealed queries.")
    command.add_argument("data", metavar="DATA", help=_DATA_HELP)
    command.add_argument("--descriptions", metavar="FILE", help=f"{_DESCRIPTIONS_HELP}. The first is the one to beat")
    command.add_argument("--output_dir", metavar="DIR", help="where the files go")
    command.add_argument("--dry_run", "--dry-run", action="store_true", help="show the prompts and the plan")
    _add_settings(command, SEARCH_GROUPS)

    _add_builders(commands.add_parser("build", help="Publish a task family as a Hugging Face dataset."), argv)

    command = _add(commands, "merge", "merge_adapter", "Fold a LoRA adapter into its full-precision base model.")
    command.add_argument("run_dir", metavar="RUN_DIR", help="a run, a checkpoint, or an adapter's Hub id")
    command.add_argument("--output_dir", metavar="DIR", required=True, help="a new folder for the merged model")
    command.add_argument("--push_to_hub", metavar="REPO", help="also upload it, as in my-name/my-model")
    command.add_argument("--private", action="store_true", help="upload to a private repo only")
    command.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], help="default: the base model's")
    command.add_argument("--trust_remote_code", action="store_true", help="run the code that comes with the model")

    command = _add(
        commands, "attention", "run_attention", "Measure where a run's model attends, and add that to its report."
    )
    command.add_argument("run_dir", metavar="RUN_DIR", help="a finished run or sweep, or a checkpoint")
    command.add_argument("--max_eval_samples", type=int, metavar="N", help="episodes of each split [256]")
    command.add_argument("--task_family", metavar="NAME", help=_CONFIRM_HELP.format("family"))
    command.add_argument("--scoring", metavar="NAME", help=_CONFIRM_HELP.format("scorer"))
    command.add_argument("--trust_remote_code", action="store_true", help="run the code that comes with the model")

    command = _add(
        commands, "report", "write_report", "Write report.html, figures/ and tables/ from a folder's results."
    )
    command.add_argument("folder", metavar="DIR")
    command.add_argument("other", metavar="OTHER", nargs="?", help="a second run, to compare with the run in DIR")
    command.add_argument("--output_dir", metavar="DIR", help="where that comparison goes [OTHER/against_DIR]")
    command.add_argument("--task_family", metavar="NAME", help="your own family, for its own sections of the report")
    command.add_argument("--metric", metavar="COLUMN", help="of results.jsonl, such as log_loss [the recipe's]")
    command.add_argument("--axes", nargs="+", metavar="KEY", help="one or two to draw it against [the swept ones]")
    command.add_argument("--figure", metavar="NAME", help="draw just this one; or 'all', for every variant's too")
    return parser


def _add(
    commands: "argparse._SubParsersAction[Any]", name: str, function: str, summary: str, **kwargs: Any
) -> argparse.ArgumentParser:
    # An option that is not given is not passed, so the defaults are the function's own.
    command = commands.add_parser(name, help=summary, description=summary, argument_default=argparse.SUPPRESS, **kwargs)
    command.set_defaults(function=function)
    return command


def _add_builders(build: argparse.ArgumentParser, argv: list[str]) -> None:
    """Give the chosen builder a flag for each documented parameter of its function and of its family."""
    builders = build.add_subparsers(required=True, metavar="FAMILY")
    for name in (*FAMILIES, "family", "pairs"):
        summary = {"family": "Your own task family.", "pairs": "Your own rows."}.get(name, "A built-in family.")
        command = _add(builders, name, "build_pairs" if name == "pairs" else "build_family", summary)
        if argv[:2] != ["build", name]:  # the imports take a second
            continue
        from hf_taskdesc.build import build_family, build_pairs, documented
        from hf_taskdesc.settings.families import family_class

        flags = documented(build_pairs if name == "pairs" else build_family)
        if name == "pairs":
            _add_settings(command, [TableSettings])
        elif name in FAMILIES:
            command.set_defaults(task_family=name)
            unfit = ["task_family"] if "source" in FAMILY_KEYS.get(name, ()) else ["task_family", "source"]
            flags = {key: flags[key] for key in flags if key not in unfit} | documented(family_class(name).__init__)
        for key, (parameter, text) in flags.items():
            is_needed = parameter.default is parameter.empty
            shown = "" if is_needed or parameter.default is None else f" [{parameter.default}]"
            command.add_argument(f"--{key}", required=is_needed, help=text + shown, **_shape(key, parameter.annotation))


def _shape(key: str, annotation: object) -> dict[str, Any]:
    """Return how argparse reads a value of this type."""
    kinds = get_args(annotation) or (annotation,)
    if bool in kinds:
        return {"type": _boolean, "nargs": "?", "const": True, "metavar": "BOOL"}
    if items := next((get_args(kind) for kind in kinds if get_origin(kind) is Sequence), None):
        return {"type": items[0], "nargs": "+", "metavar": "X"}
    if key.endswith("_options") or kinds == (int, str):
        return {"type": partial(_yaml, key), "metavar": "X"}
    return {"type": kinds[0] if kinds[0] in (int, float) else str, "metavar": "X"}


def _add_settings(command: argparse.ArgumentParser, groups: Iterable[Any], lists: Collection[str] = ()) -> None:
    """Add an option for each setting. Values stay text: the command converts and checks them, as in a recipe."""
    for group in groups:
        section = command.add_argument_group(group.__doc__)
        for field in fields(group):
            shape: dict[str, Any] = {"nargs": "?", "const": True} if field.type is bool else {}
            shape |= {"nargs": "+"} if field.name in lists else {}
            convert = partial(_value, field.name) if "dict" in str(field.type) else str
            section.add_argument(f"--{field.name}", type=convert, metavar="X", help=_help(field), **shape)


def _help(field: Field[Any]) -> str:
    default = " ".join(map(str, field.default)) if isinstance(field.default, tuple) else field.default
    return field.metadata["help"] + ("" if default is None else f" [{default}]")


def _boolean(word: str) -> bool:
    if word.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not '{word}'")
    return word.lower() == "true"


def _keys_help() -> str:
    lines = [
        "Any recipe key can be overridden as `--key value`: those of transformers.TrainingArguments, and those below.",
        "Several values make a key an axis of the grid, as in `--seeds 0 1 2` or `--info_nats 0 1.39`.",
    ]
    for group in GROUPS:
        lines += ["", f"{group.__doc__}:"]
        for field in fields(group):
            start = f"  --{field.name}".ljust(31) + " "
            lines += textwrap.wrap(_help(field), 116, initial_indent=start, subsequent_indent=" " * 32)
    return "\n".join(lines)


def parse_overrides(words: list[str]) -> dict[str, Any]:
    """Parse `--key value`, `--key=value`, `--key one two` and `--flag`. Values stay text until their type is known."""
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
    if word.startswith(("[", "{")) or "." in key:  # an option has no declared type to convert it to
        return _yaml(key, word)
    return None if word in ("null", "None") else word


def _yaml(key: str, word: str) -> Any:
    from data_builders.support.yaml_files import parse_yaml

    return parse_yaml(word, f"--{key}")
