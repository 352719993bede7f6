"""Keep keys and passwords out of stored files, by one rule that covers every mapping of options."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

HIDDEN = "[key]"
PRIVATE = "[private]"  # in an uploaded record, for a setting that names or quotes something of the user's

# These are secrets for sure, and may change while a run goes on.
_SECRET_NAME = re.compile(
    r"(secret|pass(wo?r?d|phrase)|\bpass|pwd|credential|jwt|bearer|auth|authori[sz]ation|cookie"
    r"|(api|access|auth|private|secret|hf|hub|session|subscription)[-_]?(key|token))s?[-_]?\d*$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"\b(sk-|hf_|gh[pousr]_|xox[abp]-|eyJ|Bearer )[\w.~+/=-]{8,}(?![\w.]*:)|://[^/\s]*:[^/\s]*@")
# These may be, as `judge_key` is, or may not, as `answer_key` and a commit's hash are not.
_UNCLEAR_NAME = re.compile(
    r"secret|passw|credential|(?<!cache_)(key|(?<!stop_)(?<!os_)token)s?(?![a-z])", re.IGNORECASE
)
_UNCLEAR_VALUE = re.compile(
    r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{24}|(key|token|secret|passw(or)?d|pwd|authorization)(=|: )\S{6}", re.IGNORECASE
)
_SHORT_WORD = re.compile(r"\D{0,7}")
_SCHEMA = "properties"  # below this, names are those of a reply's fields
_MARK = re.compile(r"\[key( [\da-f]{8})?\]")
_SHORTEST_SECRET = 8  # "x" or "EMPTY" is a placeholder


def without_secrets(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as they may be stored or shown, with the secrets in their mappings of options hidden."""
    options = {key: value for key, value in settings.items() if isinstance(value, Mapping) and key != "descriptions"}
    return {**settings, **{key: _hidden("", value) for key, value in options.items()}}


def secrets_in(options: object) -> list[str]:
    """Return the texts among some options that `without_secrets` hides."""
    return [text for name, text in _texts("", options) if _hidden(name, text) != text]


def has_hidden(options: object) -> bool:
    """Return whether these options were stored without some secret."""
    return any(_MARK.fullmatch(text) for _, text in _texts("", options))


def are_same(stored: object, wanted: object) -> bool:
    """Return whether two settings with hidden secrets are equal. A bare `[key]` in `stored` stands for any."""
    return stored in (wanted, _hidden("", wanted)) or repr(stored) == _MARK.sub(HIDDEN, repr(wanted))


def redacted(text: str, secrets: list[str]) -> str:
    """Return a text, such as a server's message, with `[key]` in place of any secret that it quotes."""
    for secret in secrets:
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return text


def _texts(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(_inner_name(name, key), item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(name, item)
    elif isinstance(value, str):
        yield name, value


def _inner_name(outer: str, key: object) -> str:
    """Whatever stands under a secret's name is secret too."""
    return outer if outer == _SCHEMA or _SECRET_NAME.search(outer) else str(key)


def _hidden(name: str, value: object) -> Any:
    if isinstance(value, Mapping):
        return {key: _hidden(_inner_name(name, key), item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_hidden(name, item) for item in value]
    if not isinstance(value, str):
        return HIDDEN if _SECRET_NAME.search(name) and isinstance(value, int) and len(str(value)) > 5 else value
    if _MARK.fullmatch(value):
        return value
    if _SECRET_NAME.search(name) or _SECRET_VALUE.search(value):
        return HIDDEN
    has_unclear_name = _UNCLEAR_NAME.search(name) and not _SHORT_WORD.fullmatch(value)
    if has_unclear_name or _UNCLEAR_VALUE.search(value) or redacted(value, _in_environment()) != value:
        # It may decide the results, so a digest tells one such run from another.
        return f"[key {hashlib.sha256(value.encode(errors='replace')).hexdigest()[:8]}]"
    return value


def _in_environment() -> list[str]:
    return [
        text
        for name, text in os.environ.items()
        if _SECRET_NAME.search(name) or name.upper().endswith(("KEY", "TOKEN"))
    ]
