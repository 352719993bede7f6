"""A search's files, and the rule that a folder holds one search."""

from pathlib import Path

import yaml

from data_builders.errors import TaskDescError
from data_builders.files import write_text
from data_builders.terminal import notice
from data_builders.user_files.templates import PARTS
from hf_taskdesc import runs
from hf_taskdesc.analysis.search.types import Search, Text
from hf_taskdesc.studies import inputs, journal
from hf_taskdesc.studies.search.budget import CALLS

SELECTION = "selection.json"  # once it exists the challenger is fixed, and so the sealed queries test no other
DESCRIPTIONS = "descriptions.yaml"


def stored_record(folder: Path) -> runs.Record | None:
    """That of the search in the folder. None if the folder is free, or its search never got a reply."""
    if (folder / DESCRIPTIONS).exists() and not (folder / SELECTION).exists():
        raise TaskDescError(f"A search would overwrite {folder / DESCRIPTIONS}. Choose another output_dir.")
    if not runs.has_record(folder, runs.RUN):
        return None
    stored = runs.read_json(folder / runs.RUN)
    if stored.get("kind") != "search":
        raise runs.different("run", folder, ["it is not a search"])
    return stored if any((folder / name).exists() for name in (journal.JOURNAL, SELECTION)) else None


def planned_calls(stored: runs.Record | None, max_calls: int | None) -> int | None:
    """A search keeps the plan that it began with. A higher limit makes up for calls that were lost."""
    if not (stored and max_calls and max_calls > (planned := stored["settings"]["max_calls"])):
        return max_calls
    notice(f"This search goes on with its plan for {planned:,} calls. For a larger one, choose another output_dir.")
    return planned


def begin(folder: Path, record: runs.Record) -> None:
    """Start the folder, or refuse one whose replies came from other prompts, data or weights."""
    if stored := stored_record(folder):
        if changed := inputs.changed_keys(stored["identity"], record["identity"]) or inputs.changes(stored, record):
            raise runs.different("search", folder, changed[:1])
    else:
        (folder / CALLS).unlink(missing_ok=True)
        runs.write_json(folder / runs.RUN, record | runs.provenance())


def write_descriptions(folder: Path, search: Search) -> None:
    """For an audit, with the one to use first. All the user's are kept, since their templates decide the inputs."""
    challenger, is_confirmed = search["challenger"], search["verdict"] == "helps"
    own: dict[str, Text] = {each["name"]: each for each in search["candidates"] if each["origin"] == "yours"}
    name = challenger["name"]
    if name not in own:
        name = "found" if is_confirmed else "unconfirmed"
        while name in own:
            name += " anew"
    texts = {name: challenger} | own if is_confirmed else own | {name: challenger}
    content = {name: _as_written(text) for name, text in texts.items() if text["text"]}  # an audit adds `none` itself
    write_text(folder / DESCRIPTIONS, yaml.safe_dump(content, allow_unicode=True, sort_keys=False, default_style="|"))


def _as_written(text: Text) -> str | dict[str, object]:
    return {part: text.get(part) for part in PARTS if text.get(part)} if "system" in text else text["text"]
