"""A user's descriptions, and variations on them that show what in a description matters."""

import os
import re
from collections.abc import Collection, Mapping
from itertools import accumulate, cycle, islice
from pathlib import Path
from typing import Any

import yaml

from data_builders.errors import TaskDescError, suggestion
from data_builders.files import Folder, tidy
from data_builders.limits import check_limit
from data_builders.terminal import notice
from data_builders.yaml_files import TextLoader, parse_yaml, read_yaml_text

BASELINE = "none"
# Escapes that nobody means: in LaTeX, a regular expression or a Windows path, the backslash is part of the text.
_UNMEANT_ESCAPE = re.compile(
    r"\\(?:b|[aefrvNLP][a-z{]|[nt][a-z]+\{|(?:times|theta|tau|neq|nabla)\b)|\b[C-F]:\\[nt][a-z]"
)
_COMMENT = re.compile(r"[ \t]+#+([^\s#])?")
_ANY_COMMENT = re.compile(r"\s*[ \t]#")  # on the same line, or indented on the next
_NO_END = re.compile(r"(\b(e\.g|i\.e|vs|cf|Mr|Mrs|Ms|Dr|St|No)|^\s*\d+)\.$")
_IRRELEVANT = (
    "The harbour is quiet early in the morning.",
    "Gulls sit on the rail.",
    "A ferry crosses to the island twice on weekdays, unless the wind is strong.",
    "Neighbouring villages celebrate midsummer differently.",
    "It is a mile or so to the old mill.",
    "Moss grows slowly on northern walls.",
)


def read_descriptions(source: Folder | Mapping[str, object], encoding: str | None = None) -> dict[str, str]:
    """From a YAML file of `name: description`, or from such a mapping."""
    where, given = _read(source, encoding)
    inner = given.get("descriptions")
    if isinstance(inner, Mapping) and len(given) == 1:
        given = inner
    return {name: _text(value, name, where) for name, value in _named(given, where).items()}


def read_task_descriptions(
    source: Folder | Mapping[str, object], tasks: Collection[str], encoding: str | None = None
) -> dict[str, dict[str, str]]:
    """Level → task → text, from `level: {task: text}`. A level that has one text gives it to every task."""
    where, given = _read(source, encoding)
    levels = {}
    for level, value in _named(given, where).items():
        if not isinstance(value, Mapping):
            levels[level] = dict.fromkeys(tasks, _text(value, level, where))
            continue
        texts = {tidy(str(task)): text for task, text in value.items()}
        others = [task for task in texts if task not in tasks]
        if missing := [task for task in tasks if _is_empty(texts.get(task))]:
            listed = ", ".join(map(repr, missing[:5])) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
            raise TaskDescError(f"{where}: '{level}' has no description of {listed}.{suggestion(missing[0], others)}")
        if others:
            notice(f"{where}: '{level}' also describes tasks that the data lacks, such as '{others[0]}'.")
        levels[level] = {task: _text(texts[task], f"{level}: {task}", where) for task in tasks}
    return levels


def _read(source: Folder | Mapping[str, object], encoding: str | None) -> tuple[str, Mapping[Any, Any]]:
    """What to call the source in a message, and its content."""
    where, given = "descriptions", source
    if isinstance(source, str | os.PathLike):
        where = str(source)
        given = _parse(read_yaml_text(Path(source).expanduser(), encoding).replace("\xa0", " "), where)
    if not isinstance(given, Mapping):
        raise TaskDescError(f"{where} must map names to descriptions, in lines such as `short: Give the plural.`")
    return where, given


def _named(given: Mapping[object, object], where: str) -> dict[str, Any]:
    """The entries under checked names, without any empty one that stands for the baseline."""
    check_limit("descriptions, with their ablations and controls", len(given))
    found = {}
    for key, value in given.items():
        name = str(key).strip()
        texts = value.values() if isinstance(value, Mapping) else [value]
        if name.casefold() in (BASELINE, "baseline", "empty") and all(map(_is_empty, texts)):
            continue
        if _is_empty(value):
            raise TaskDescError(f"{where}: '{name}' is empty. The no-description baseline is always included.")
        if name.casefold() == BASELINE or not name or name in found:
            raise TaskDescError(f"{where}: give '{name}' a name of its own. '{BASELINE}' is the baseline's.")
        found[name] = value
    if not found:
        raise TaskDescError(f"{where} holds no description.")
    return found


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and not tidy(value))


def _text(value: object, name: str, where: str) -> str:
    if not isinstance(value, str):
        hint = " A text for each task needs `build pairs --task_column`." if isinstance(value, Mapping) else ""
        raise TaskDescError(f"{where}: '{name}' is a {type(value).__name__}, not text. Put the text in quotes.{hint}")
    return tidy(value)


def _parse(text: str, where: str) -> Any:
    try:
        parsed = parse_yaml(text, where, TextLoader)
    except TaskDescError as error:
        if not isinstance(error.__cause__, yaml.YAMLError):
            raise
        raise TaskDescError(f"{error} Text that holds ': ', or starts with a symbol, needs quotes.") from error
    tokens = list(yaml.scan(text))
    aliases = {token.value for token in tokens if isinstance(token, yaml.AliasToken)}
    for token in tokens:
        if problem := _lost_text(token, text, aliases):
            raise TaskDescError(f"{where}, line {token.end_mark.line + 1}: {problem}")
        if isinstance(token, yaml.ScalarToken) and token.plain and _ANY_COMMENT.match(text, token.end_mark.index):
            notice(f"{where}, line {token.end_mark.line + 1}: what follows '#' is a comment, and is not sent.")
    return parsed


def _lost_text(token: yaml.Token, text: str, aliases: set[str]) -> str | None:
    """How YAML would silently change what was written here, if it would."""
    written = text[token.start_mark.index : token.end_mark.index]
    is_tag = isinstance(token, yaml.TagToken) and written != "!!str"
    if is_tag or (isinstance(token, yaml.AnchorToken) and token.value not in aliases):
        return f"YAML would drop '{written}'. Put the text in quotes."
    if not isinstance(token, yaml.ScalarToken):
        return None
    if token.style == '"' and (escape := _UNMEANT_ESCAPE.search(written.replace("\\\\", ""))):
        return (
            f"within double quotes, the backslash of {escape[0]} starts an escape. Use single quotes, or a `|` block."
        )
    comment = token.plain and _COMMENT.match(text, token.end_mark.index)
    # A real comment follows a whole sentence, and has a space after its mark.
    if comment and (comment[1] or not token.value.endswith(tuple(".!?。"))):
        return "' #' starts a comment, which would cut the text short. Put the text in quotes."
    return None


def without_each_sentence(description: str) -> list[tuple[str, str]]:
    """Each sentence or line, with the description that remains without it. Nothing for a single sentence."""
    sentences = [""]
    for part in re.findall(r".*?(?:[.!?][\"')\]”’]*\s+|[。！？\n]\s*|\Z)", description):
        sentences[-1] += part
        if "\n" in part or not _NO_END.search(part.rstrip()):
            sentences.append("")
    sentences = [sentence for sentence in sentences if sentence]
    check_limit("descriptions, with their ablations and controls", len(sentences))
    rests = ("".join(sentences[:index] + sentences[index + 1 :]).strip() for index in range(len(sentences)))
    return [(sentence.strip(), rest) for sentence, rest in zip(sentences, rests, strict=True) if rest]


def irrelevant(description: str) -> str:
    """Text about something else, as near as can be to the description's length in both characters and words."""
    size, words = len(description), len(description.split())
    options = []
    for start in range(len(_IRRELEVANT)):
        filler = list(islice(cycle(" ".join(_IRRELEVANT[start:] + _IRRELEVANT[:start]).split()), size))
        for count, length in enumerate(accumulate(len(word) + 1 for word in filler), 1):
            options.append(
                (2 * abs(length - size) / size + abs(count - words) / max(words, size / 8), count, start, filler)
            )
    _, count, _, filler = min(options)
    return " ".join(filler[:count]).rstrip(",.") + "."
