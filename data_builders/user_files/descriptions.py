"""A user's descriptions, and variations on them that show what in a description matters."""

import re
from collections.abc import Mapping
from itertools import accumulate, cycle, islice
from pathlib import Path
from typing import Any

import yaml

from data_builders.errors import TaskDescError
from data_builders.files import Folder, TextLoader, parse_yaml, read_text, tidy

BASELINE = "none"
MAX_BYTES = 1_000_000
_NO_END = re.compile(r"(\b(e\.g|i\.e|vs|cf|Mr|Mrs|Ms|Dr|St|No)|^\s*\d+)\.$")
_IRRELEVANT = (
    "The harbour is quiet early in the morning.",
    "Gulls sit on the rail.",
    "A ferry crosses to the island twice on weekdays, unless the wind is strong.",
    "Neighbouring villages celebrate midsummer differently.",
    "It is a mile or so to the old mill.",
    "Moss grows slowly on northern walls.",
)


def read_descriptions(source: Folder | Mapping[str, str]) -> dict[str, str]:
    """From a YAML file of `name: description`, or from such a mapping."""
    where, given = "descriptions", source
    if not isinstance(source, Mapping):
        where, path = str(source), Path(source).expanduser()
        if path.is_file() and path.stat().st_size > MAX_BYTES:
            raise TaskDescError(f"{where} is larger than {MAX_BYTES // 10**6} MB, the limit for descriptions.")
        given = _parse(read_text(path).replace("\xa0", " "), where)
    if isinstance(given, Mapping) and isinstance(inner := given.get("descriptions"), Mapping) and len(given) == 1:
        given = inner
    if not isinstance(given, Mapping):
        raise TaskDescError(f"{where} must map names to descriptions, in lines such as `short: Give the plural.`")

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
        raise TaskDescError(f"{error} Text that holds ': ', or starts with a symbol, needs quotes.") from error
    # In "Give the # of letters", YAML would silently drop the end.
    for token in yaml.scan(text):
        unfinished = isinstance(token, yaml.ScalarToken) and token.plain and not token.value.endswith(tuple(".!?"))
        if unfinished and text.startswith(" #", token.end_mark.index):
            raise TaskDescError(
                f"{where}, line {token.end_mark.line + 1}: ' #' starts a comment, which would cut the text short. "
                "Put the text in quotes."
            )
    return parsed


def without_each_sentence(description: str) -> list[tuple[str, str]]:
    """Each sentence or line, with the description that remains without it. Nothing for a single sentence."""
    sentences = [""]
    for part in re.findall(r".*?(?:[.!?][\"')\]”’]*\s+|[。！？\n]\s*|\Z)", description):
        sentences[-1] += part
        if "\n" in part or not _NO_END.search(part.rstrip()):
            sentences.append("")
    sentences = [sentence for sentence in sentences if sentence]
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
