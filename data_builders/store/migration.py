"""Convert formats 1 and 2 to today's. Nothing else knows what releases a85879e, f9026b6 and ce38d27 stored.

A record is converted whenever it is read, and is stored in the new format when its folder is next written to. Work of
format 1 is reported and its models are used, but it does not go on, since it was scored by other rules.
"""

import hashlib
import json
import math
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.store.records import FORMAT_VERSION, MODEL_FILES, REPORT_FILES, Record, files_matching, read_rows
from data_builders.store.secrets import without_secrets
from data_builders.user_files.sameness import FEW, bare, digest

if TYPE_CHECKING:
    import pandas as pd

EARLIER_READER = "began_before_format_3"  # a key of the record. Some files were read and split in another way then.
_IS_FINAL = "began_in_format_1"  # likewise
ADAPTER_RATE = "adapter_learning_rate"  # among a record's defaults, where that is not today's
_COPYING_SECONDS = 2  # files that were copied together are this close in time
_UNRECORDED = (
    "Release a85879e gave these figures. It did not record why a reply ended, and it misread models with a sliding "
    "window or a chat template that thinks. To ask anew, run the command with another output_dir."
)
_LEFT_OUT = "The release that gave these figures left the replies that were cut off out of them."


def migrated(record: Record, path: Path) -> Record:
    """Return a record in today's format. `path` is the file that it was read from."""
    if record["format_version"] == FORMAT_VERSION:
        return record
    return _of_format_2(record if record["format_version"] == 2 else _of_format_1(record, path))


def check_may_go_on(record: Record, folder: Path) -> None:
    """Refuse to add to work that began in format 1."""
    if record.get(_IS_FINAL):
        raise TaskDescError(
            f"{folder} was begun by release a85879e or f9026b6, whose work cannot go on. `taskdesc report` and `eval` "
            "still read it. Finish it with release ce38d27, or choose another output_dir."
        )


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
    """An audit or a search labelled every input, and a run none. An adapter had the learning rate of all weights."""
    implied: Record = {"input_prefix": "Input: "} if record["kind"] in ("audit", "search") else {}
    if record["kind"] in ("run", "sweep"):
        implied = {ADAPTER_RATE: 5e-5} | ({"input_prefix": ""} if record["settings"].get("descriptions") else {})
    # Release ce38d27 converted format 1 as it wrote to a folder, and kept these removed settings.
    is_final = record.get(_IS_FINAL) or bool({"look_back_heads", "draws"} & record["settings"].keys())
    parts = {key: implied | record[key] for key in ("settings", "defaults")}
    return record | parts | {EARLIER_READER: True, _IS_FINAL: is_final}


def _of_format_1(record: Record, path: Path) -> Record:
    if "builder" in record:
        return _of_build(record, path)
    kind = "sweep" if "cells" in record else record.get("kind", "run")
    defaults = _defaults()["run" if kind == "sweep" else kind] | _defaults()["all"]
    settings = without_secrets(defaults | record.get("settings", {}))
    # A checksum of None says that the file may have been edited since we wrote it.
    files = dict.fromkeys(files_matching(path.parent, [*REPORT_FILES, *MODEL_FILES, "README.md"]))
    record = record | {"kind": kind, "settings": settings, "defaults": defaults, "files": files, _IS_FINAL: True}
    if kind == "sweep":
        return record
    caveats, results = record.pop("training_warnings", []), path.with_name("results.jsonl")
    if settings["model_name_or_path"] and (record.get("scoring_version", 1) == 1 or record.get("n_doubtful")):
        caveats.append(_UNRECORDED)
    if results.exists() and any(row.get("n_cut_off") for row in read_rows(results)):
        caveats.append(_LEFT_OUT)
    return {"left_out": [], **_precision(record), **record, "caveats": caveats}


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


def migrated_audit(audit: Record) -> Record:
    """Fill in what `audit.json` lacks. a85879e's audits had one model, and asked every query with every draw."""
    if audit["format_version"] > 1:
        return audit
    counts = sorted({row["shots"] for row in audit["accuracies"]})
    usage = {"calls": audit["calls"], "cached": 0, "by_prompt": []}
    implied = {
        **{"models": [audit["model"]], "repeats": audit["draws"], "planned_calls": audit["calls"], "baseline": "none"},
        **{"sequential": False, "max_loss": None, "min_accuracy": None, "prices": {}, "n_cut_off": 0, "n_truncated": 0},
        **{key: [] for key in ("shown_columns", "group_by", "between_models", "below_min_accuracy")},
        **{key: [] for key in ("macro_f1", "classes", "confusions", "fields", "groups")},
        "looks": {str(shots): [audit["queries"] * (audit["draws"] if shots else 1)] for shots in counts},
        "usage": usage | dict.fromkeys(("prompt_tokens", "completion_tokens", "cost")),
    }
    row = {"model": audit["model"], "stopped": None, "information": None}
    rows = {key: [row | each for each in audit[key]] for key in ("accuracies", "comparisons", "against_description")}
    return implied | audit | rows


def migrated_predictions(table: "pd.DataFrame") -> "pd.DataFrame":
    """Return the table of `predictions.parquet`, with the columns that a85879e left out."""
    implied = {"score": table["correct"].astype(float), "probe": None}
    return table.assign(**{key: value for key, value in implied.items() if key not in table})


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
