"""Upload to the Hub. Each upload names its files, so nothing else in a folder is ever published."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi

from data_builders.errors import TaskDescError

Files = Mapping[str, Path | bytes]  # by their names in the repo


def create_repo(name: str, kind: str, private: bool | None, token: str | None = None) -> str:
    """Create a repo unless it exists, and return its full id.

    The Hub applies `private` to a new repo only, so with `private` an existing public one is refused.
    """
    api = HfApi(token=token)
    repo = api.create_repo(name, repo_type=kind, private=private, exist_ok=True).repo_id
    if private and api.repo_info(repo, repo_type=kind).private is False:
        raise TaskDescError(
            f"{repo} exists and is public, so nothing was uploaded. Make it private on the Hub, or choose another name."
        )
    return repo


def upload(
    repo: str,
    files: Files,
    stale: Iterable[str],
    message: str,
    kind: str = "model",
    revision: str | None = None,
    token: str | None = None,
) -> CommitInfo:
    """Upload these files, in one commit that also deletes the repo's others that match a pattern in `stale`."""
    api, patterns = HfApi(token=token), list(stale)
    others = set(api.list_repo_files(repo, repo_type=kind, revision=revision)) - set(files)
    deleted = [CommitOperationDelete(name) for name in others if any(fnmatchcase(name, each) for each in patterns)]
    added = [CommitOperationAdd(name, content) for name, content in files.items()]
    return api.create_commit(repo, [*deleted, *added], commit_message=message, repo_type=kind, revision=revision)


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
