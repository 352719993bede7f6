"""A user's descriptions, and variations on them that show what in a description matters."""

import os
import re
from collections.abc import Mapping
from itertools import accumulate, cycle, islice
from pathlib import Path
from typing import Any

import yaml

from data_builders.errors import TaskDescError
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


def read_descriptions(source: Folder | Mapping[str, str], encoding: str | None = None) -> dict[str, str]:
    """From a YAML file of `name: description`, or from such a mapping."""
    where = "descriptions"
    given: Any = source
    if isinstance(source, str | os.PathLike):
        where = str(source)
        given = _parse(read_yaml_text(Path(source).expanduser(), encoding).replace("\xa0", " "), where)
    if isinstance(given, Mapping) and isinstance(inner := given.get("descriptions"), Mapping) and len(given) == 1:
        given = inner
    if not isinstance(given, Mapping):
        raise TaskDescError(f"{where} must map names to descriptions, in lines such as `short: Give the plural.`")

    check_limit("descriptions, with their ablations and controls", len(given))
    found = {}
    for key, text in given.items():
        name = str(key).strip()
        if text is not None and not isinstance(text, str):
            raise TaskDescError(f"{where}: '{name}' is a {type(text).__name__}, not text. Put the text in quotes.")
        if not (text := tidy(text or "")):
            if name.casefold() in (BASELINE, "baseline", "empty"):
                continue
            raise TaskDescError(f"{where}: '{name}' is empty. The no-description baseline is always included.")
        if name.casefold() == BASELINE or not name or name in found:
            raise TaskDescError(f"{where}: give '{name}' a name of its own. '{BASELINE}' is the baseline's.")
        found[name] = text
    if not found:
        raise TaskDescError(f"{where} holds no description.")
    return found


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


def _lost_text(token: Any, text: str, aliases: set[str]) -> str | None:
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
