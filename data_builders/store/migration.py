"""Convert formats 1 and 2 to today's. Nothing else knows what releases a85879e, f9026b6 and ce38d27 stored.

A record is converted whenever it is read, and is stored in the new format when its folder is next written to.
"""

import hashlib
import json
import math
from functools import cache, lru_cache
from pathlib import Path

from data_builders.episodes import Episode
from data_builders.sameness import FEW, bare, digest
from data_builders.store.records import FORMAT_VERSION, MODEL_FILES, REPORT_FILES, Record, files_matching, read_rows
from data_builders.store.secrets import without_secrets

EARLIER_READER = "began_before_format_3"  # a key of the record. Some files were read and split in another way then.
_COPYING_SECONDS = 2  # files that were copied together are this close in time
_UNRECORDED = (
    "Release a85879e gave these figures. It did not record why a reply ended, and it misread models with a sliding "
    "window or a chat template that thinks. To ask anew, run the command with another output_dir."
)


def migrated(record: Record, path: Path) -> Record:
    """Return a record in today's format. `path` is the file that it was read from."""
    if record["format_version"] == FORMAT_VERSION:
        return record
    return _of_format_2(record if record["format_version"] == 2 else _of_format_1(record, path))


def earlier_digests(episode: Episode) -> set[str]:
    """Return the digests by which formats 1 and 2 may have known a row.

    They kept reasoning in the answer, and an instruction out of the input, where it may now be the first paragraphs.
    A row with no input went by its instruction's hash.
    """
    history = "".join(f"{said}\n{reply}\n" for said, reply in episode.earlier_turns)
    paragraphs = episode.query.removeprefix(history).split("\n\n")
    questions = {history + "\n\n".join(paragraphs[at:]) for at in range(FEW)} - {""}
    questions.add(instruction_hash(f"{episode.instruction} {episode.query}"))
    answers = [*episode.answers, *(reply["content"] for reply in episode.conversation[-1:])]
    return {digest(question, answer) for question in questions for answer in answers}


@lru_cache(maxsize=1024)
def instruction_hash(instruction: str) -> str:
    """Return the metadata that a user's row has, without which the data of format 2 would count as changed."""
    return hashlib.sha256(ascii(bare(instruction)).encode()).hexdigest()[:16]


def _of_format_2(record: Record) -> Record:
    """An audit or a search labelled every input, and a run none."""
    if record["kind"] in ("audit", "search"):
        implied = {"input_prefix": "Input: "}
    else:
        implied = {"input_prefix": ""} if record["settings"].get("descriptions") else {}
    return record | {key: implied | record[key] for key in ("settings", "defaults")} | {EARLIER_READER: True}


def _of_format_1(record: Record, path: Path) -> Record:
    if "builder" in record:
        return _of_build(record, path)
    kind = "sweep" if "cells" in record else record.get("kind", "run")
    defaults = _defaults()["run" if kind == "sweep" else kind] | _defaults()["all"]
    settings = without_secrets(defaults | record.get("settings", {}))
    if "api_key_env" in settings and settings["api_key_env"] == "OPENAI_API_KEY":
        settings["api_key_env"] = None
    # A checksum of None says that the file may have been edited since we wrote it.
    files = dict.fromkeys(files_matching(path.parent, [*REPORT_FILES, *MODEL_FILES, "README.md"]))
    record = record | {"kind": kind, "settings": settings, "defaults": defaults, "files": files}
    if kind == "sweep":
        return record
    record = {"left_out": [], "scoring_version": 1, **_precision(record), **record}
    if kind == "run":
        # One process could spread a larger batch over several GPUs. As many ranks take the same batch.
        if record["world_size"] == 1:
            record["world_size"] = max(1, record.get("n_gpu", len(record["hardware"]["gpus"])))
    else:
        record = _of_audit_or_search(record)
    results = path.with_name("results.jsonl")
    record["has_unscored_replies"] = results.exists() and any(row.get("n_cut_off") for row in read_rows(results))
    record["caveats"] = record.pop("training_warnings", [])
    if settings["model_name_or_path"] and (record["scoring_version"] == 1 or record.pop("n_doubtful", 0)):
        record["caveats"] = [*record["caveats"], _UNRECORDED]
    return record


def migrated_result(row: Record) -> Record:
    """Return a row of `results.jsonl`, with what a85879e left out filled in."""
    if "score_sd" in row or row.get("accuracy") is None:
        return row
    implied: Record = {"score_sd": math.sqrt(row["accuracy"] * (1 - row["accuracy"]))}  # every score was 0 or 1
    if row.get("chance"):
        implied |= {"family": "synthetic", "p": round(1 / row["chance"]) + 1}
    elif row.get("dataset") in ("cofe", "spelling"):
        implied["family"] = row["dataset"]
    return implied | row


def migrated_log(entry: Record, prefix: str) -> Record:
    """Return a checkpoint's log entry with today's keys. a85879e's `accuracy` is now `token_accuracy`."""
    if f"{prefix}accuracy" not in entry or f"{prefix}token_accuracy" in entry:
        return entry
    return {f"{prefix}token_accuracy" if key == f"{prefix}accuracy" else key: value for key, value in entry.items()}


def migrated_audit(audit: Record) -> Record:
    """Fill in what `audit.json` lacks. a85879e's audits had one model, and asked every query with every draw."""
    implied = {"models": [audit["model"]], "repeats": audit["draws"], "planned_calls": audit["calls"]}
    implied |= {"baseline": "none", "shown_columns": [], "group_by": [], "prices": {}, "macro_f1": []}
    implied |= {"sequential": False, "min_effect": 0.0, "max_loss": None, "min_accuracy": None}
    counts = {row["shots"] for row in audit["accuracies"]}
    looks = {str(shots): [audit["queries"] * (audit["draws"] if shots else 1)] for shots in sorted(counts)}
    return implied | {"looks": looks} | audit


@cache
def _defaults() -> Record:
    """Format 1 never changed a default, and a key that a record lacks had this value."""
    return json.loads(Path(__file__).with_name("format_1_defaults.json").read_text())


def _of_build(record: Record, path: Path) -> Record:
    """The record was written last, so a newer card has been edited."""
    card = path.with_name("README.md")
    is_edited = card.exists() and card.stat().st_mtime > path.stat().st_mtime + _COPYING_SECONDS
    files = [name for name in record["files"] if not (is_edited and name == card.name)]
    return record | {"kind": "build", "defaults": {}, "files": dict.fromkeys(files)}


def _precision(record: Record) -> Record:
    """Until it was recorded, all work on a CPU was in float32."""
    settings = record["settings"]
    if record["hardware"]["gpus"] and not settings.get("use_cpu"):
        return {}
    return {"mixed_precision": "no", "scoring_dtype": "float32" if settings["dtype"] == "auto" else settings["dtype"]}


def _of_audit_or_search(record: Record) -> Record:
    identity, settings = record.pop("identity"), record["settings"]
    record |= {"descriptions": identity["descriptions"], "data_fingerprint": identity["the data"]}
    if record["kind"] == "search":
        return record
    # These options are gone, and the audit goes on with its own values.
    record["defaults"] |= {key: settings[key] for key in ("draws", "min_effect")}
    if record.pop("design_version", 1) == 1 and settings["ablate"]:
        record["ablations"] = {name: _closed_ablations(text) for name, text in record["descriptions"].items()}
    if times := identity.get("the model's files"):
        weights = Path(settings["model_name_or_path"]).expanduser().glob("*.safetensors")
        if {file.name: file.stat().st_mtime_ns for file in weights} not in ({}, times):
            record.setdefault("model_fingerprint", "other weights")
    return record


def _closed_ablations(text: str) -> list[list[str]]:
    """a85879e closed the gap up to the next sentence."""
    from data_builders.user_files.ablations import sentences_in

    rests = [[text[at], (text[: at.start] + text[at.stop :].lstrip()).strip()] for at in sentences_in(text)]
    return [[sentence, rest] for sentence, rest in rests if rest]
