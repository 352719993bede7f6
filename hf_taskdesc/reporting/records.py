"""What the runs' own records add to a report: warnings, and where they ran."""

from collections import defaultdict
from pathlib import Path

from hf_taskdesc import runs
from hf_taskdesc.reporting.sections import count

_PRECISION_KEYS = ("bf16", "fp16", "dtype", "use_cpu", "model_name_or_path", "n_embd")


def stored_warnings(folders: list[Path]) -> list[str]:
    """What these runs' records say of their scoring, and of results that an earlier release stored."""
    records = _records(folders)
    said = (text for record in records for key in ("training_warnings", "warnings") for text in record.get(key, ()))
    warnings = list(dict.fromkeys(said))
    for key in runs.EARLIER_CPU_PRECISION:
        if used := _left_to_the_machine(records, key):
            warnings.append(f"Runs with the same settings differ in {key} ({used}), since their machines differ.")
    if rescored := sum(record.get("n_rescored", 0) for record in records):
        warnings.append(
            "An earlier release stored these replies. They have been rescored, which changed "
            f"{count(rescored, 'score')}. The earlier figures are in before_rescoring/."
        )
    if doubtful := sum(record.get("n_doubtful", 0) for record in records):
        warnings.append(
            f"Do not rely on these figures yet. An earlier release stored {count(doubtful, 'prediction')} that may "
            "have been cut off, or come from a failed request, from other weights or from a model that it scored "
            "wrongly. Run the same command again to ask anew."
        )
    return warnings


def provenance(folders: list[Path]) -> str:
    """A sentence for each kind of machine that these runs were made on."""

    def describe(record: runs.Record) -> str:
        hardware, versions = record["hardware"], record["versions"]
        libraries = ", ".join(f"{name} {versions.get(name)}" for name in ("hf-taskdesc", "transformers", "torch"))
        return f"Run on {', '.join(sorted(set(hardware['gpus']))) or hardware['cpu']} with {libraries}."

    return " ".join(dict.fromkeys(map(describe, _records(folders))))


def _left_to_the_machine(records: list[runs.Record], key: str) -> str | None:
    """The values of a precision that differs among runs whose settings ask for the same one."""
    found = defaultdict(set)
    for record in records:
        is_earlier = key not in record and not record["hardware"]["gpus"]
        if used := runs.EARLIER_CPU_PRECISION[key] if is_earlier else record.get(key):
            found[repr([record["settings"].get(name) for name in _PRECISION_KEYS])].add(used)
    return next((" and ".join(sorted(used)) for used in found.values() if len(used) > 1), None)


def _records(folders: list[Path]) -> list[runs.Record]:
    return [runs.read_json(folder / runs.RUN) for folder in folders if (folder / runs.RUN).exists()]
