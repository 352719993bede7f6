"""Tables of episodes → a folder that `load_dataset` reads, and its upload to the Hub."""

import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import HfApi
from tqdm import tqdm

from data_builders.cards import Card, Written, render
from data_builders.errors import TaskDescError
from data_builders.files import Folder, check_empty, staging
from data_builders.terminal import progress_bar, say

FORMAT_VERSION = 1
RECORD = "build.json"
TABLES_PER_SHARD = 100

Configs = Mapping[str, Mapping[str, Iterable[pa.Table]]]  # config → split → its rows, a table at a time


def publish(output_dir: Folder, configs: Configs, rows: int, card: Card, repo: str | None, private: bool) -> Path:
    """The folder changes only once everything is written. A rebuild replaces the earlier build's files alone."""
    folder = Path(output_dir).expanduser()
    earlier = _earlier_build(folder)
    folder.resolve().parent.mkdir(parents=True, exist_ok=True)
    with staging(folder if folder.exists() else folder.parent, ".building-") as staged:
        with progress_bar("Building", rows) as bar:
            written = {config: _write_config(staged / config, splits, bar) for config, splits in configs.items()}
        (staged / "README.md").write_text(render(card, written, _sample(staged, configs)), encoding="utf-8")
        files = sorted(path.relative_to(staged).as_posix() for path in staged.rglob("*") if path.is_file())
        record = {"format_version": FORMAT_VERSION, "builder": card.builder, "settings": card.settings, "files": files}
        (staged / RECORD).write_text(json.dumps(record, indent=2) + "\n")
        _swap(staged, folder, earlier, files)
    say(f"Wrote {rows:,} episodes to {folder}. Configs: {', '.join(configs)}.")

    if repo:
        with hub_errors(f"Cannot upload to {repo}", f"The dataset is whole in {folder}."):
            repo = create_repo(repo, "dataset", private or None)
            HfApi().upload_folder(
                repo_id=repo,
                repo_type="dataset",
                folder_path=folder,
                allow_patterns=[RECORD, *files],
                commit_message=f"Build {card.builder}",
            )
        say(f'Uploaded. Load it with load_dataset("{repo}", "{next(iter(configs))}").')
    return folder


def create_repo(name: str, kind: str, private: bool | None) -> str:
    """The repo's full id. The Hub applies `private` to a new repo only."""
    repo = HfApi().create_repo(name, repo_type=kind, private=private, exist_ok=True).repo_id
    if private and HfApi().repo_info(repo, repo_type=kind).private is False:
        raise TaskDescError(
            f"{repo} exists and is public, so nothing was uploaded. Make it private on the Hub, or choose another name."
        )
    return repo


@contextmanager
def hub_errors(action: str, comfort: str) -> Iterator[None]:
    """Explain a failure of the Hub: which `action` failed, why, and then the `comfort`."""
    try:
        yield
    except TaskDescError as error:
        raise TaskDescError(f"{error} {comfort}") from error
    except Exception as error:  # the Hub's client also lets its HTTP library's own errors through
        hint = "Check the name, the network, and that `hf auth login` has a token that may write."
        raise TaskDescError(f"{action}: {' '.join(str(error).split())}\n{hint} {comfort}") from error


def _earlier_build(folder: Path) -> list[Path]:
    if not (folder / RECORD).exists():
        check_empty(folder)
        return []
    try:
        listed = set(json.loads((folder / RECORD).read_bytes())["files"])
    except (ValueError, KeyError, TypeError) as error:
        raise TaskDescError(f"{folder / RECORD} was not written by hf-taskdesc. Choose another output_dir.") from error
    return [path for path in folder.glob("*/*.parquet") if path.relative_to(folder).as_posix() in listed]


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
                    writer.write_table(table)
                    rows[split] += len(table)
                    bar.update(len(table))
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
            files[split].append(f"{folder.name}/{path.name}")
    return Written(rows, files, digest.hexdigest()[:16])


def _sample(folder: Path, configs: Configs) -> dict[str, Any]:
    with pq.ParquetFile(folder / next(iter(configs)) / "test-00000.parquet") as file:
        return next(file.iter_batches(1)).to_pylist()[0]


def _swap(staged: Path, folder: Path, earlier: list[Path], files: list[str]) -> None:
    for name in [RECORD, *sorted(files, key=lambda name: name == "README.md")]:  # readers go by the card
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(folder / name)
    for path in set(earlier) - {folder / name for name in files}:
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
