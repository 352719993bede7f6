"""Write tables of episodes to a folder that `load_dataset` reads, and upload it to the Hub."""

import glob
import hashlib
import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from tqdm import tqdm

from data_builders.episodes import CONVERSATION
from data_builders.errors import one_of
from data_builders.publishing import exports, lm_eval_tasks
from data_builders.publishing.cards import Card, Written, render, without_folder
from data_builders.publishing.exports import FORMATS, MESSAGES
from data_builders.publishing.hub import Files, create_repo, hub_errors, upload
from data_builders.publishing.loading import build_record
from data_builders.store.folder import BUILD, OutputFolder
from data_builders.store.records import FORMAT_VERSION, as_json
from data_builders.store.secrets import HIDDEN
from data_builders.support.files import Folder
from data_builders.support.terminal import progress_bar, say

TABLES_PER_SHARD = 100
_REPLACED = ("*/*.parquet", lm_eval_tasks.FILES)  # an earlier build's files that go, unless they are written again

Configs = Mapping[str, Mapping[str, Iterable[pa.Table]]]  # config → split → its rows, a table at a time


@dataclass(frozen=True)
class Output:
    """Where a dataset goes, and in which format."""

    folder: Folder
    format: str
    repo: str | None
    private: bool

    def __post_init__(self) -> None:
        one_of("format", str(self.format), FORMATS)


def publish(output: Output, configs: Configs, rows: int, card: Card) -> Path:
    """Write a dataset and its card, upload them if the output has a repo, and return the folder.

    The folder changes only once everything is written. A rebuild replaces the earlier build's files alone.
    """
    if output.format == MESSAGES:
        card = replace(card, settings={**card.settings, "format": MESSAGES})
        configs = {
            config: {split: map(exports.as_messages, tables) for split, tables in splits.items()}
            for config, splits in configs.items()
        }
    folder = OutputFolder(Path(output.folder).expanduser(), "build")
    folder.stored()  # refuses a foreign folder before a lock is put into it
    with folder.claimed():
        folder.stored()
        with folder.writing(_REPLACED, whole=True, builder=card.builder, settings=card.settings) as staged:
            with progress_bar("Building", rows) as bar:
                written = {config: _write_config(staged / config, splits, bar) for config, splits in configs.items()}
            if output.format == MESSAGES:
                usage = exports.usage(written)
            elif any(CONVERSATION in _sample(staged, config) for config in configs):
                usage = "There are no task files for lm-eval, whose plain prompts cannot hold these conversations."
            else:
                lm_eval_tasks.write_tasks(staged, written)
                usage = lm_eval_tasks.usage(written)
            text = render(card, written, _sample(staged, next(iter(configs))), usage)
            (staged / "README.md").write_text(text, encoding="utf-8")
        say(f"Wrote {rows:,} episodes to {folder.path}. Configs: {', '.join(configs)}.")
        if output.repo:
            repo = _upload(folder, output.repo, output.private, f"Build {card.builder}")
            say(f'Uploaded. Load it with load_dataset("{repo}", "{next(iter(configs))}").')
    return folder.path


def _upload(folder: OutputFolder, name: str, private: bool, message: str) -> str:
    """Upload the recorded files in place of an earlier build's, and return the repo's full id."""
    with hub_errors(f"Cannot upload to {name}", f"The dataset is whole in {folder.path}."):
        repo = create_repo(name, "dataset", private or None)
        record = folder.read()
        files: Files = {name: folder.path / name for name in record["files"]}
        options = {key: _without_paths(each) for key, each in record["settings"].items() if key != "input_prefix"}
        files = {**files, BUILD: as_json(record | {"settings": record["settings"] | options}).encode()}
        earlier = build_record(repo, None).get("files", ())
        stale = [glob.escape(file) for file in earlier if any(fnmatchcase(file, each) for each in _REPLACED)]
        upload(repo, files, stale, message, "dataset")
    return repo


def _without_paths(value: Any) -> Any:
    """Hide the local paths in a setting, such as a scorer's name or a family's options."""
    if isinstance(value, Mapping):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_paths, value))
    return HIDDEN if isinstance(value, str) and without_folder(value) != value else value


def _with_bare_scorers(table: pa.Table) -> pa.Table:
    """Name a scorer's file without its folder, which is a local path. Whoever scores the rows names it again."""
    names = pc.replace_substring_regex(table["scoring"], r"^.*[/\\]", "")
    return table.set_column(table.schema.get_field_index("scoring"), table.schema.field("scoring"), names)


def _write_config(folder: Path, splits: Mapping[str, Iterable[pa.Table]], bar: tqdm) -> Written:
    folder.mkdir()
    digest = hashlib.sha256()
    rows, files = dict.fromkeys(splits, 0), {split: list[str]() for split in splits}
    for split, tables in splits.items():
        remaining = iter(tables)
        for shard, first in enumerate(remaining):
            path = folder / f"{split}-{shard:05d}.parquet"
            schema = first.schema.with_metadata({"format_version": str(FORMAT_VERSION)})
            with pq.ParquetWriter(path, schema, compression="zstd") as writer:
                for table in itertools.chain([first], itertools.islice(remaining, TABLES_PER_SHARD - 1)):
                    writer.write_table(_with_bare_scorers(table))
                    rows[split] += len(table)
                    bar.update(len(table))
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
            files[split].append(f"{folder.name}/{path.name}")
    return Written(rows, files, digest.hexdigest()[:16])


def _sample(folder: Path, config: str) -> dict[str, Any]:
    with pq.ParquetFile(folder / config / "test-00000.parquet") as file:
        return next(file.iter_batches(1)).to_pylist()[0]
