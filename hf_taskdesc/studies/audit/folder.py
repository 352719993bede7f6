"""An audit's `run.json`, and the rule that a folder holds one audit."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from data_builders.terminal import notice
from data_builders.user_files.templates import Description
from hf_taskdesc import runs
from hf_taskdesc.config.identity import identity_of, without_secrets
from hf_taskdesc.config.settings import AUDIT_GROUPS, Values, VerdictSettings
from hf_taskdesc.config.validation import values_for
from hf_taskdesc.models.fingerprint import has_local_model
from hf_taskdesc.studies import inputs, journal, user_data
from hf_taskdesc.studies.upgrade import doubts, rescore

DESIGN_VERSION = "design_version"  # a key of `run.json`. The first release had none, which counts as 1.
FIRST_DRAWS = 5  # the first release's default
_MODIFIED = "the model's files"  # a key of the first release's identity: when each file was last written
# These change no reply.
_FOR_VERDICTS = {"min_effect", "scoring_options", *(field.name for field in fields(VerdictSettings))}


def stored_record(folder: Path) -> runs.Record | None:
    """That of the audit in the folder, or None if the folder is free."""
    if not runs.has_record(folder, runs.RUN):
        return None
    stored = runs.read_json(folder / runs.RUN)
    if "identity" not in stored or stored.get("kind") == "search":
        raise runs.different("run", folder, ["it is not an audit"])
    return stored


def design_version(stored: runs.Record | None) -> int:
    """An audit goes on as it began. In version 1, five draws were the default, and an ablation closed its gap."""
    return stored.get(DESIGN_VERSION, 1) if stored else 2


def changed_settings(values: Values) -> dict[str, Any]:
    """Those that differ from their defaults."""
    return identity_of(values, values_for(AUDIT_GROUPS, {}))


def identity(values: Values, described: Mapping[str, Description], fingerprint: str, version: int) -> dict[str, Any]:
    """All that decides the replies."""
    changed = {key: value for key, value in changed_settings(values).items() if key not in _FOR_VERDICTS}
    if version == 1 and values["draws"] == FIRST_DRAWS:
        del changed["draws"]
    return changed | {"descriptions": user_data.as_stored(described), "the data": fingerprint}


def check_same_audit(folder: Path, record: runs.Record) -> None:
    """Refuse a folder whose replies came from other prompts, data or weights."""
    if not (stored := stored_record(folder)):
        return
    was, now = without_secrets(stored["identity"]), dict(record["identity"])
    if was.pop(_MODIFIED, {}) not in ({}, _modified(record["settings"])) and not stored.get("model_fingerprint"):
        raise runs.different("audit", folder, [f"{_MODIFIED} changed"])
    changed = inputs.changed_keys(was, now)
    changed += inputs.changes(stored, {key: record.get(key) for key in ("model_fingerprint", "predictor_fingerprint")})
    if changed:
        raise runs.different("audit", folder, changed[:1])


def is_model_missing(record: runs.Record) -> bool:
    """Whether the weights cannot be found, as when a finished audit is read on another machine."""
    return has_local_model(record["settings"]) and not record["model_fingerprint"]


def begin(folder: Path, record: runs.Record) -> runs.Record:
    """Start the folder, or bring an earlier release's up to date. Returns its `run.json`."""
    if not (folder / runs.RUN).exists():
        runs.write_json(folder / runs.RUN, record | runs.provenance())
    rescore.rescore(folder)
    stored, replies = runs.read_json(folder / runs.RUN), folder / journal.JOURNAL
    if "model_fingerprint" not in stored and not is_model_missing(record):
        if replies.exists() and doubts.is_doubtful_model(record["settings"], replies):
            notice("An earlier release stored this model's replies, and they may be wrong or stale. Asking anew.")
            rescore.back_up(folder, journal.JOURNAL)
            replies.unlink()
        stored["model_fingerprint"] = record["model_fingerprint"]
        runs.write_json(folder / runs.RUN, stored)
    return stored


def _modified(values: Values) -> dict[str, int]:
    files = Path(str(values["model_name_or_path"])).expanduser().glob("*.safetensors")
    return {file.name: file.stat().st_mtime_ns for file in files}
