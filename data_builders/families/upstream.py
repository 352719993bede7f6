"""Read upstream files at a pinned commit. They are downloaded once or come from a local copy, and are checked."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import TypeVar
from urllib.request import urlopen

from huggingface_hub import cached_assets_path

from data_builders.errors import TaskDescError
from data_builders.publishing.cards import PAPER
from data_builders.support.files import Folder, replacing
from data_builders.support.terminal import notice, status

Parsed = TypeVar("Parsed")
TIMEOUT_SECONDS = 30


@dataclass(frozen=True)
class Upstream:
    """A GitHub repository at one commit."""

    name: str  # its folder, where one directory holds copies of several upstreams
    repository: str
    commit: str
    checksums: Mapping[str, str]  # path → SHA-256, for the files whose checksum is known

    @property
    def link(self) -> str:
        """The address of the repository's page."""
        return f"https://github.com/{self.repository}"

    def credit(self, licence: str, authors: str) -> str:
        """Return a card's section on whose data the dataset holds."""
        return (
            f"{licence}, as upstream: {self.link} at commit `{self.commit}`, whose licence and notices apply. "
            f"{authors} They are recast here as episodes, after the paper {PAPER}."
        )

    def read(self, path: str, source: Folder | None, parse: Callable[[str], Parsed]) -> Parsed:
        """Return what `parse` makes of a file's text, from the copy at `source`, or else the cache or a download.

        `parse` vouches for the files that have no checksum.
        """
        if source is not None:
            folder = Path(source).expanduser()
            file = next((root / path for root in (folder, folder / self.name) if (root / path).is_file()), None)
            if file is None:
                raise TaskDescError(f"{folder / path} is missing. {self._way_out} Leave out --source to download it.")
            return self._checked(path, file.read_bytes(), parse, file)

        cached = cached_assets_path("hf-taskdesc", "sources", self.commit) / path
        if cached.is_file():
            try:
                return self._checked(path, cached.read_bytes(), parse, cached)
            except TaskDescError:
                notice(f"The cached {cached} is damaged.")
        host = os.environ.get("TASKDESC_SOURCE_URL", "https://raw.githubusercontent.com").rstrip("/")
        url = f"{host}/{self.repository}/{self.commit}/{path}"
        status(f"Downloading {url}")
        try:
            with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                data = response.read()
        except (OSError, HTTPException, ValueError) as error:
            raise TaskDescError(f"Cannot download {url}: {error}. Check the network. {self._way_out}") from error
        parsed = self._checked(path, data, parse, url)
        with replacing(cached) as temporary:
            temporary.write_bytes(data)
        return parsed

    @property
    def _way_out(self) -> str:
        return f"To use a local copy, clone {self.link}, check out {self.commit}, and pass its folder as --source."

    def _checked(self, path: str, data: bytes, parse: Callable[[str], Parsed], origin: object) -> Parsed:
        unix = data.replace(b"\r\n", b"\n")  # git may have converted the line endings
        found = {hashlib.sha256(form).hexdigest() for form in (data, unix, unix.replace(b"\n", b"\r\n"))}
        if path in self.checksums and self.checksums[path] not in found:
            raise TaskDescError(f"{origin} is truncated or altered: its checksum is not upstream's. {self._way_out}")
        try:
            return parse(data.decode("utf-8-sig"))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise TaskDescError(f"{origin} is truncated or altered ({error}). {self._way_out}") from error
