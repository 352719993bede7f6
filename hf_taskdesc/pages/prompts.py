"""Show a prompt as text, and how one prompt differs from another."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher

from data_builders.user_files.templates import Description


def shown(description: Description) -> str:
    """Return a description for display. A whole prompt's messages are labelled with their roles."""
    if isinstance(description, str):
        return description
    return "\n".join(f"[{role}]\n{template}" for role, template in description.messages)


def edits(before: Description, after: Description) -> Iterator[tuple[str, str]]:
    """Yield both texts as stretches that are `kept`, `removed` or `added`."""
    old, new = (re.findall(r"\s+|\w+|\S", shown(each)) for each in (before, after))
    matcher = SequenceMatcher(None, old, new, autojunk=len(old) > 2000)
    # Texts that share little would be shown as a litter of spaces and short words.
    shared = [token for start, _, size in matcher.get_matching_blocks() for token in old[start : start + size]]
    is_edit = _words_in(shared) > min(_words_in(old), _words_in(new)) / 2
    steps = matcher.get_opcodes() if is_edit else [("replace", 0, len(old), 0, len(new))]
    for step, old_start, old_end, new_start, new_end in steps:
        if removed := "".join(old[old_start:old_end]):
            yield "kept" if step == "equal" else "removed", removed
        if step != "equal" and (added := "".join(new[new_start:new_end])):
            yield "added", added


def _words_in(tokens: list[str]) -> int:
    return sum(token[0].isalnum() for token in tokens)
