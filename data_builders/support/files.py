"""Read users' text, write files whole or not at all, and find the files that ship with the package."""

import os
import re
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from data_builders.errors import TaskDescError
from data_builders.support.terminal import notice

Folder = str | os.PathLike[str]

# A wheel has recipes/ and examples/ inside hf_taskdesc, and a checkout has them beside it.
_ROOT = Path(__file__).parents[2]
SHIPPED = _ROOT / "hf_taskdesc" if (_ROOT / "hf_taskdesc/recipes").is_dir() else _ROOT

_ENCODING_ADVICE = "If that is wrong, save it as UTF-8 or, for pairs and descriptions, pass --file_encoding."


def packaged(path: Folder) -> Folder:
    """Return `path` or, where there is no such file, the package's copy of `recipes/…` or `examples/…`."""
    shipped = SHIPPED / path
    is_ours = Path(path).parts[:1] in (("recipes",), ("examples",))
    return shipped if is_ours and not Path(path).exists() and shipped.is_file() else path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def is_locked(lock: Path) -> bool:
    """Return whether some process holds this lock now."""
    try:
        with FileLock(lock, blocking=False):
            return False
    except Timeout:
        return True


def checksum(path: Path) -> int:
    """Return the file's CRC-32, which is fast enough to keep up with a disk."""
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 24):
            crc = zlib.crc32(block, crc)
    return crc


def cannot_be_hub_id(name: str) -> bool:
    """Return whether a name can only be meant as a path."""
    return name.startswith((".", "/", "~")) or name.count("/") > 1


def is_hub_id(name: str) -> bool:
    """Return whether the name of a model or dataset that has been loaded is a Hub id, and no path."""
    return not (cannot_be_hub_id(name) or Path(packaged(name)).exists())


def write_text(path: Path, text: str) -> None:
    """Write UTF-8, whole or not at all."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def read_text(path: Path, encoding: str | None = None) -> str:
    """Return the text of a user's file. Without `encoding`, detect it, and name the guess unless it is Unicode."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise TaskDescError(f"Cannot read {path}: {error.strerror}.") from error
    return as_text(data, path, encoding)


def as_text(data: bytes, path: Path, encoding: str | None) -> str:
    """Decode the content of a user's file, as `read_text` does."""
    used = encoding or _likeliest_encoding(data)
    try:
        text = data.decode(used).removeprefix("\ufeff")
    except (LookupError, UnicodeError) as error:
        raise TaskDescError(f"{path} is not text in {encoding or 'any usual encoding'}. {_ENCODING_ADVICE}") from error
    if not (encoding or used.startswith("utf") or text.isascii()):
        notice(f"Reading {path} as {used}, which is a guess. {_ENCODING_ADVICE}")
    return text


def _likeliest_encoding(data: bytes) -> str:
    import chardet

    era = chardet.EncodingEra.MODERN_WEB | chardet.EncodingEra.LEGACY_MAC
    found = chardet.detect(data, encoding_era=era, max_bytes=len(data) + 1, compat_names=False)
    return found["encoding"] or "utf-8"  # it takes text with many control characters, such as a log, for binary


def tidy(text: str) -> str:
    """Return the text `without_noise`, without space around it, and with plain spaces for its no-break ones."""
    return without_noise(text).replace("\xa0", " ").strip()


def without_noise(text: str) -> str:
    """Remove the differences that nobody means: line endings, stray marks and composed accents."""
    text = re.sub(r"\r\n?", "\n", text.encode(errors="replace").decode())
    return unicodedata.normalize("NFC", re.sub("[\0\ufeff\u200b]", "", text))
