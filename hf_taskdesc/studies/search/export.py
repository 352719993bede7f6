"""A search's outcome as `descriptions.yaml`, ready for an audit."""

import yaml

from data_builders.files import write_text
from data_builders.store.folder import OutputFolder
from data_builders.user_files.templates import PARTS
from hf_taskdesc.analysis.search.types import Search, Text

DESCRIPTIONS = "descriptions.yaml"


def write_descriptions(folder: OutputFolder, search: Search) -> None:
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
    with folder.writing() as staged:
        write_text(
            staged / DESCRIPTIONS, yaml.safe_dump(content, allow_unicode=True, sort_keys=False, default_style="|")
        )


def _as_written(text: Text) -> str | dict[str, object]:
    return {part: text.get(part) for part in PARTS if text.get(part)} if "system" in text else text["text"]
