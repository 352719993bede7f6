"""Load datasets from a folder or the Hub, with error messages that name the cause."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub import DatasetCard, HfFileSystem, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from data_builders.episodes import COLUMNS
from data_builders.errors import TaskDescError, first_line
from data_builders.store.folder import BUILD, read_record
from data_builders.support.files import cannot_be_hub_id
from data_builders.user_files.folders import files_by_split
from data_builders.user_files.tables import SUFFIXES, looks_like_a_file
from data_builders.user_files.typed import decoded

_DATA_SUFFIXES = (".parquet", ".arrow", ".jsonl", ".json", ".csv", ".tsv", ".txt", ".gz")


def config_names(name: str, revision: str | None) -> list[str]:
    """Return the names of a dataset's configs, given its folder or Hub id."""
    with _errors(name):
        names = datasets.get_dataset_config_names(_located(name), revision=revision)
        # Where the Hub cannot be reached, `datasets` says just that, though it has the card in its cache.
        if names == ["default"] and not Path(_located(name)).is_dir():
            card = try_to_load_from_cache(name, "README.md", repo_type="dataset", revision=revision)
            if isinstance(card, str):
                return [each["config_name"] for each in DatasetCard.load(card).data.get("configs") or ()] or names
        return names


def load_splits(
    name: str, config: str | None, revision: str | None, streaming: bool = False
) -> dict[str, datasets.Dataset]:
    """Load one config of a dataset, and return its splits by name."""
    with _errors(name):
        options = {"revision": revision, "streaming": streaming, "cache_dir": _cache_for(Path(name).expanduser())}
        return dict(datasets.load_dataset(_located(name), config, **options))


def build_record(name: str, revision: str | None) -> dict[str, Any]:
    """Return the record that `taskdesc build` stored with a dataset, or {} if it was made in another way."""
    with _errors(name), suppress(EntryNotFoundError, TaskDescError):
        folder = Path(_located(name))
        path = (
            folder / BUILD if folder.is_dir() else hf_hub_download(name, BUILD, repo_type="dataset", revision=revision)
        )
        return read_record(Path(path))
    return {}


def built_shots(name: str, revision: str | None) -> int | None:
    """Return the number of examples in each row of a dataset that `taskdesc build` made, or None for any other."""
    with suppress(TaskDescError):  # loading it will say what is wrong
        return build_record(name, revision).get("settings", {}).get("shots")
    return None


def text_files(name: str, config: str | None, revision: str | None) -> dict[str, list[str]]:
    """Return the files of each split if they are CSV or JSON, whose cells `datasets` would turn into other types."""
    with _errors(name):
        builder = datasets.load_dataset_builder(_located(name), config, revision=revision)
    files = {str(split): list(paths) for split, paths in (builder.config.data_files or {}).items()}
    is_plain = all(file.lower().endswith(SUFFIXES) for paths in files.values() for file in paths)
    # Only the card knows what a class's number stands for.
    has_classes = any(isinstance(each, datasets.ClassLabel) for each in (builder.info.features or {}).values())
    return files if builder.name in ("csv", "json") and is_plain and not has_classes else {}


def downloaded(file: str) -> Path:
    """Return the path of one of a dataset's `text_files`, which is fetched if it is on the Hub."""
    if not file.startswith("hf://"):
        return Path(file)
    with _errors(file):
        place: Any = HfFileSystem().resolve_path(file)
        return Path(hf_hub_download(place.repo_id, place.path_in_repo, repo_type="dataset", revision=place.revision))


def records_of(name: str, rows: datasets.IterableDataset) -> Iterator[dict[str, object]]:
    """Yield the rows of one split of the dataset `name`, with class labels as their names."""
    with _errors(name):
        yield from decoded(rows, (rows.features or datasets.Features()).arrow_schema)


def is_one_saved_split(name: str) -> bool:
    """Return whether this is the folder of a `Dataset.save_to_disk`, which `load_dataset` refuses."""
    return all(Path(name, file).expanduser().is_file() for file in ("state.json", "dataset_info.json"))


def saved_records(name: str) -> Iterator[dict[str, object]]:
    """Yield the rows of such a folder."""
    with _errors(name):
        yield from records_of(name, datasets.load_from_disk(_located(name)))


def holds_own_rows(name: str, config: str | None, revision: str | None) -> bool:
    """Tell a user's rows from a dataset of episodes. One that cannot be read counts as the latter."""
    if looks_like_a_file(name) or is_one_saved_split(name):
        return True
    return not _holds_episodes(name, config, revision, _cache_for(Path(name).expanduser()))


@lru_cache(maxsize=64)
def _holds_episodes(name: str, config: str | None, revision: str | None, state: str | None) -> bool:
    tables = [file for files in files_by_split(Path(name).expanduser()).values() for file in files]
    if tables and not _may_hold_episodes(Path(tables[0])):
        return False
    with suppress(TaskDescError), _errors(name):
        names = config_names(name, revision)
        for rows in load_splits(name, config if config in names else names[0], revision, streaming=True).values():
            return set(COLUMNS) <= set(rows.column_names or next(iter(rows), ()))
    return True


def _may_hold_episodes(file: Path) -> bool:
    """Tell by a glance, since `datasets` fails on many a file that we can read."""
    with file.open("rb") as opened:
        return file.suffix in (".parquet", ".gz") or b'"examples"' in opened.read(2**20)


def _cache_for(folder: Path) -> str | None:
    """`datasets` would serve an edited folder's old rows, so each state of its files gets a cache of its own."""
    if not folder.is_dir():
        return None
    files = sorted(path for path in folder.resolve().rglob("[!.]*") if path.suffix in _DATA_SUFFIXES)
    state = repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files])
    return str(Path(datasets.config.HF_DATASETS_CACHE, "hf-taskdesc", hashlib.sha256(state.encode()).hexdigest()[:16]))


def _located(name: str) -> str:
    path = Path(name).expanduser()
    if not path.is_dir() and cannot_be_hub_id(name):
        raise TaskDescError(f"There is no dataset folder at {name}. `taskdesc build` makes one.")
    return str(path.resolve()) if path.is_dir() else name


@contextmanager
def _errors(name: str) -> Iterator[None]:
    try:
        yield
    except TaskDescError:
        raise
    except Exception as error:  # `datasets`, pyarrow and the HTTP client share no base class
        hint = "" if Path(name).is_dir() else " It is no folder here, so check the name, the network and your login."
        raise TaskDescError(
            f"Cannot load the dataset '{name}': {first_line(error.__cause__ or error)}{hint}"
        ) from error
