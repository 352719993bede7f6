"""What the runs' own records add to a report: warnings, and where they ran."""

from pathlib import Path

from data_builders.store.folder import RUN, read_record
from data_builders.store.records import Record
from hf_taskdesc import runs
from hf_taskdesc.reporting.sections import count


def stored_warnings(folders: list[Path]) -> list[str]:
    """What these runs' records say of their figures."""
    records = _records(folders)
    said = (text for record in records for key in ("caveats", "warnings") for text in record.get(key, ()))
    warnings = list(dict.fromkeys(said))
    if rescored := sum(record.get("n_rescored", 0) for record in records):
        warnings.append(
            f"The stored replies have been rescored, which changed {count(rescored, 'score')}. The earlier figures are "
            "in before_rescoring/."
        )
    return warnings


def provenance(folders: list[Path]) -> str:
    """A sentence for each kind of machine and precision that these runs were made on."""

    def describe(record: Record) -> str:
        hardware, versions = record["hardware"], record["versions"]
        libraries = ", ".join(f"{name} {versions.get(name)}" for name in ("hf-taskdesc", "transformers", "torch"))
        machine, mixed = ", ".join(sorted(set(hardware["gpus"]))) or hardware["cpu"], record.get(runs.MIXED_PRECISION)
        precision = f", trained in {mixed}" if mixed not in (None, "no") else ""
        precision += (
            f", scored in {dtype}"
            if not record["settings"].get("endpoint") and (dtype := record.get(runs.SCORING_DTYPE))
            else ""
        )
        return f"Run on {machine} with {libraries}{precision}."

    return " ".join(dict.fromkeys(map(describe, _records(folders))))


def _records(folders: list[Path]) -> list[Record]:
    return [
        record for folder in folders if (folder / RUN).exists() and "hardware" in (record := read_record(folder / RUN))
    ]
