"""Upload to the Hub. Each upload names its files, so nothing else in a folder is ever published."""

import glob
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, upload_folder

from data_builders.errors import TaskDescError


def create_repo(name: str, kind: str, private: bool | None) -> str:
    """Create a repo unless it exists, and return its full id.

    The Hub applies `private` to a new repo only, so with `private` an existing public one is refused.
    """
    repo = HfApi().create_repo(name, repo_type=kind, private=private, exist_ok=True).repo_id
    if private and HfApi().repo_info(repo, repo_type=kind).private is False:
        raise TaskDescError(
            f"{repo} exists and is public, so nothing was uploaded. Make it private on the Hub, or choose another name."
        )
    return repo


def upload(folder: Path, files: Iterable[str], stale: Iterable[str], **options: Any) -> Any:
    """Upload these files, in one commit that also deletes the repo's others that match `stale`.

    `options` are those of `upload_folder`, which runs its futures in the order that they came.
    """
    allowed = [glob.escape(name) for name in files]
    return upload_folder(folder_path=folder, allow_patterns=allowed, delete_patterns=list(stale), **options)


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
