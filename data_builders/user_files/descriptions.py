"""Read and check a user's descriptions, from a YAML file or a mapping."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import yaml

from data_builders.errors import TaskDescError, check_limit, suggestion
from data_builders.support.files import Folder, packaged, tidy
from data_builders.support.terminal import notice
from data_builders.support.yaml_files import TextLoader, parse_yaml, read_yaml_text
from data_builders.user_files.templates import (
    FIXED,
    PARTS,
    TAG,
    Description,
    MessagesPrompt,
    WholePrompt,
    literal_text,
    seeming_column,
)

BASELINE = "none"

# By level: one description for all tasks, or one for each.
Levels = Mapping[str, Description | Mapping[str, Description | None]]

# Escapes that nobody means: in LaTeX, a regular expression or a Windows path, the backslash is part of the text.
_UNMEANT_ESCAPE = re.compile(
    r"\\(?:b|[aefrvNLP][a-z{]|[nt][a-z]+\{|(?:times|theta|tau|neq|nabla)\b)|\b[C-F]:\\[nt][a-z]"
)
_COMMENT = re.compile(r"[ \t]+#+([^\s#])?")
_ANY_COMMENT = re.compile(r"\s*[ \t]#")  # on the same line, or indented on the next


def read_descriptions(source: Folder | Mapping[str, object], encoding: str | None = None) -> dict[str, Description]:
    """Read descriptions from a YAML file, or a mapping, that gives each name a text or a whole prompt."""
    where, given = _read(source, encoding)
    return {name: _description(value, name, where) for name, value in _named(given, where).items()}


def read_levels(source: Folder | Mapping[str, object], encoding: str | None = None) -> Levels:
    """Read each level's descriptions from `level: {task: description}`, or `level: description` for all tasks."""
    where, given = _read(source, encoding)
    levels: dict[str, Description | dict[str, Description | None]] = {}
    for level, value in _named(given, where).items():
        if isinstance(value, Mapping) and not _is_whole_prompt(value):
            levels[level] = {
                tidy(str(task)): None if _is_empty(text) else _description(text, f"{level}: {task}", where)
                for task, text in value.items()
            }
        else:
            levels[level] = _description(value, level, where)
    return levels


def descriptions_in(levels: Levels) -> list[Description]:
    """Return the descriptions of every level and task."""
    groups = (level.values() if isinstance(level, Mapping) else [level] for level in levels.values())
    return [description for group in groups for description in group if description]


def for_tasks(levels: Levels, tasks: Collection[str], where: object) -> dict[str, dict[str, Description]]:
    """Return these tasks' descriptions by level and then by task, or refuse a gap. `where` is for messages."""
    found = {}
    for name, level in levels.items():
        by_task = level if isinstance(level, Mapping) else dict.fromkeys(tasks, level)
        others = [task for task in by_task if task not in tasks]
        if missing := [task for task in tasks if not by_task.get(task)]:
            listed = ", ".join(map(repr, missing[:5])) + (f" and {len(missing) - 5} more" if len(missing) > 5 else "")
            raise TaskDescError(f"{where}: '{name}' has no description of {listed}.{suggestion(missing[0], others)}")
        if others:
            notice(f"{where}: '{name}' also describes tasks that the data lacks, such as '{others[0]}'.")
        found[name] = {task: by_task[task] or "" for task in tasks}
    return found


def tell_of_placeholders(descriptions: Iterable[Description], columns: Collection[str]) -> None:
    """Say where a text seems to name one of the data's columns, and will be sent as it is."""
    for description in descriptions:
        literal = literal_text(description)
        if placeholder := seeming_column(literal, columns):
            notice(
                f"{placeholder} in {literal[:40]!r} is sent as it is. To fill a column in, write a whole prompt, as in "
                "`name: {system: …, user: '{{ column }}'}`."
            )


def _read(source: Folder | Mapping[str, object], encoding: str | None) -> tuple[str, Mapping[Any, Any]]:
    """Return what to call the source in a message, and its content. A file may be a packaged example."""
    where, given = "descriptions", source
    if isinstance(source, str | os.PathLike):
        where = str(source)
        given = _parse(read_yaml_text(Path(packaged(source)).expanduser(), encoding).replace("\xa0", " "), where)
    if not isinstance(given, Mapping):
        raise TaskDescError(f"{where} must map names to descriptions, in lines such as `short: Give the plural.`")
    inner = given.get("descriptions")
    return where, inner if isinstance(inner, Mapping) and len(given) == 1 else given


def _named(given: Mapping[object, object], where: str) -> dict[str, Any]:
    """Return the entries under checked names, without any empty one that stands for the baseline."""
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


def _is_whole_prompt(value: Mapping[object, object]) -> bool:
    """Tell a whole prompt from the descriptions of two tasks that are named `system` and `user`."""
    if isinstance(value.get("messages"), list):
        return True
    return set(value) <= set(PARTS) and (len(value) == 1 or any(TAG.search(str(text)) for text in value.values()))


def _description(value: object, name: str, where: str) -> Description:
    if isinstance(value, list):
        raise TaskDescError(
            f"{where}: '{name}' is a list, not text. Put the text in quotes, or messages as in "
            "`my_prompt: {messages: [{role: system, content: …}, …]}`."
        )
    if not isinstance(value, Mapping):
        text = _text(value, name, where)
        if FIXED.search(text):
            raise TaskDescError(f"{where}: '{name}' is sent as it is, marks too. Write it as `{name}: {{system: …}}`.")
        return text
    if list(value) == ["messages"]:
        return _checked(_of_messages(value["messages"], name, where), name, where)
    if unknown := [key for key in value if key not in PARTS]:
        raise TaskDescError(
            f"{where}: '{name}' is a dict, not text. Put the text in quotes. A whole prompt has the keys `system` and "
            f"`user`, or `messages` alone, and not {str(unknown[-1])[:40]!r}."
            f"{suggestion(str(unknown[-1]), {*PARTS, 'messages'} - {unknown[-1]})} A text for each task needs "
            "`build pairs --task_column`."
        )
    prompt = WholePrompt(**{part: _text(text or "", f"{name}: {part}", where) for part, text in value.items()})
    return _checked(prompt, name, where)


def _of_messages(messages: object, name: str, where: str) -> MessagesPrompt:
    said = []
    for number, message in enumerate(messages if isinstance(messages, list | tuple) else [], 1):
        if not isinstance(message, Mapping) or set(message) != {"role", "content"} or _is_empty(message["content"]):
            raise TaskDescError(
                f"{where}: message {number} of '{name}' needs a `role` and a `content`, and nothing else. Within "
                "braces, text that holds a comma needs quotes."
            )
        text = _text(message["content"], f"{name}: message {number}", where)
        said.append((str(message["role"]).strip().casefold(), text))
    roles = ", ".join(role for role, _ in said)
    if not re.fullmatch("(system, )?(user, assistant, )*user", roles):
        raise TaskDescError(
            f"{where}: the messages of '{name}' may open with `system`, and must then go `user`, `assistant`, and so "
            f"on, up to a last `user` that holds the query. Their roles are: {roles[:200] or 'none'}."
        )
    return MessagesPrompt.of(said)


def _checked(prompt: WholePrompt, name: str, where: str) -> WholePrompt:
    if not str(prompt):
        raise TaskDescError(f"{where}: '{name}' is empty. The no-description baseline is always included.")
    if any(re.search(r"\{%\W*(end)?fixed\b", FIXED.sub("", template)) for _, template in prompt.messages):
        raise TaskDescError(
            f"{where}: in '{name}', each {{% fixed %}} needs an {{% endfixed %}} in the same message, written just so."
        )
    try:
        variables = prompt.variables
    except jinja2.TemplateSyntaxError as error:
        raise TaskDescError(
            f"{where}: '{name}' has a faulty template, in its line {error.lineno}: {str(error.message).rstrip('.')}. "
            "To send {{ or {% as it is, put it between {% raw %} and {% endraw %}."
        ) from error
    if prompt.user and not variables:
        raise TaskDescError(
            f"{where}: '{name}' names no column, so the model would never see a query. Write one as in {{{{ input }}}}."
        )
    return prompt


def _text(value: object, name: str, where: str) -> str:
    if not isinstance(value, str):
        raise TaskDescError(f"{where}: '{name}' is a {type(value).__name__}, not text. Put the text in quotes.")
    return tidy(value)


def _parse(text: str, where: str) -> Any:
    try:
        parsed = parse_yaml(text, where, TextLoader)
    except TaskDescError as error:
        if not isinstance(error.__cause__, yaml.YAMLError):
            raise
        raise TaskDescError(
            f"{error} Text that holds ': ', or starts with a symbol such as {{{{, needs quotes."
        ) from error
    tokens = list(yaml.scan(text))
    aliases = {token.value for token in tokens if isinstance(token, yaml.AliasToken)}
    for token in tokens:
        if problem := _lost_text(token, text, aliases):
            raise TaskDescError(f"{where}, line {token.end_mark.line + 1}: {problem}")
        if isinstance(token, yaml.ScalarToken) and token.plain and _ANY_COMMENT.match(text, token.end_mark.index):
            notice(f"{where}, line {token.end_mark.line + 1}: what follows '#' is a comment, and is not sent.")
    return parsed


def _lost_text(token: yaml.Token, text: str, aliases: set[str]) -> str | None:
    """Return how YAML would silently change what was written here, or None if it would not."""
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
    # A real comment follows a whole sentence or a role, and has a space after its mark.
    is_whole = token.value.endswith(tuple(".!?。")) or token.value in (*PARTS, "assistant")
    if comment and (comment[1] or not is_whole):
        return "' #' starts a comment, which would cut the text short. Put the text in quotes."
    return None
