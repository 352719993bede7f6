"""Does a user's own description help or hurt?"""

import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal, cast, overload

import pandas as pd

from data_builders import plugins
from data_builders.errors import TaskDescError
from data_builders.files import Folder, packaged
from data_builders.terminal import notice
from data_builders.user_files.descriptions import read_descriptions
from data_builders.user_files.tables import Source, name_of, read_pairs
from hf_taskdesc import runs
from hf_taskdesc.analysis.audit_types import Audit, AuditCost, AuditDesign, Text
from hf_taskdesc.config.identity import identity_of, without_secrets
from hf_taskdesc.config.recipe import named_plugins
from hf_taskdesc.config.settings import AUDIT_GROUPS, AuditSettings, PromptSettings, TableSettings
from hf_taskdesc.config.unused import unused_settings
from hf_taskdesc.config.validation import check_predictor, group_of, values_for
from hf_taskdesc.models.fingerprint import has_local_model
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.scoring.labels import scoring_warnings
from hf_taskdesc.scoring.prediction import SCORING_VERSION
from hf_taskdesc.studies import inputs, journal, outputs, precision
from hf_taskdesc.studies.audit.plan import Plan
from hf_taskdesc.studies.audit.preview import preview
from hf_taskdesc.studies.evaluate import Progress, evaluate
from hf_taskdesc.studies.upgrade import doubts, rescore

_MODIFIED = "the model's files"  # a key of the first release's identity: when each file was last written

Descriptions = Folder | Mapping[str, str]


@overload
def run_audit(
    data: Source, descriptions: Descriptions, *, dry_run: Literal[False] = False, **settings: Any
) -> Audit: ...
@overload
def run_audit(data: Source, descriptions: Descriptions, *, dry_run: Literal[True], **settings: Any) -> AuditCost: ...
@overload
def run_audit(data: Source, descriptions: Descriptions, *, dry_run: bool, **settings: Any) -> AuditCost | Audit: ...
def run_audit(
    data: Source,
    descriptions: Descriptions,
    *,
    output_dir: Folder | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> AuditCost | Audit:
    """Compare each description with having none, as `taskdesc audit` does. Returns the content of `audit.json`.

    Args:
        data: A file of pairs, a dataset's Hub id or folder, a DataFrame, a `Dataset` or a list of records.
        descriptions: A mapping from names to texts, or a YAML file of one.
        output_dir: Where the files go.
        dry_run: Ask and write nothing, and return the number of `calls` and `tokens`.
        **settings: The command's other options, such as `model_name_or_path` and `shots`. `scoring` and `predictor`
            also take the function or the class itself.
    """
    values = values_for(AUDIT_GROUPS, settings)
    check_predictor(values)
    model = outputs.model_name(values)
    if not model:
        raise TaskDescError("Set model_name_or_path: a Hub id, a folder or, with endpoint, the served model's name.")
    if values["reply"] != "answer":
        raise TaskDescError(f"reply: {values['reply']} asks for a task's parameters, which an audit's pairs lack.")
    if not output_dir and not dry_run:
        raise TaskDescError("Set output_dir, as in --output_dir outputs/my-audit.")
    source, dataset = (packaged(data), str(data)) if isinstance(data, str | os.PathLike) else (data, name_of(data))
    if isinstance(descriptions, str | os.PathLike):
        descriptions = packaged(descriptions)
    described = read_descriptions(descriptions, values["file_encoding"])
    pairs = read_pairs(source, **vars(group_of(TableSettings, values)))
    plan = Plan.of(name_of(data), pairs, described, group_of(AuditSettings, values), values["eval_method"] == "rank")
    changed = identity_of(values, values_for(AUDIT_GROUPS, {}))
    warnings = scoring_warnings([(pair.input, pair.outputs) for pair in pairs], values["scoring"])
    for sentence in [*unused_settings(changed, values), *warnings]:
        notice(sentence)
    if dry_run or not output_dir:
        return preview(plan, CheckedPredictor.of(values), group_of(PromptSettings, values))

    folder = Path(output_dir).expanduser()
    stored = runs.read_json(folder / runs.RUN) if runs.has_record(folder, runs.RUN) else None
    dtype = precision.of_scoring(values, stored)
    predictor = CheckedPredictor.of(precision.pinned(values, dtype))
    record = {
        "kind": "audit",
        "settings": without_secrets(values),
        "identity": changed | {"descriptions": described, "the data": plan.fingerprint},
        "data_fingerprint": plan.fingerprint,
        **inputs.of_predictor(predictor),
        # An audit's replies are scored anew each time, so this one may change.
        **({} if plan.scorer.is_built_in else {inputs.SCORER: plan.scorer.fingerprint}),
        "scoring_version": SCORING_VERSION,
        runs.SCORING_DTYPE: dtype,
        "warnings": warnings,
    }
    design = AuditDesign(
        model=model,
        dataset=dataset,
        task=plan.task,
        seed=values["seed"],
        scoring=values["scoring"],
        queries=len(plan.queries),
        draws=len(plan.draws),
        calls=plan.calls,
        descriptions=[cast(Text, asdict(variant)) for variant in plan.variants],
    )
    with plugins.in_use(named_plugins(values)):
        return _audit(folder, plan, predictor, record, design)


def _audit(folder: Path, plan: Plan, predictor: CheckedPredictor, record: runs.Record, design: AuditDesign) -> Audit:
    """`record` is what `run.json` is to hold, and `design` the start of `audit.json`."""
    _check_same_audit(folder, record)
    with runs.claimed(folder):
        earlier = _begin(folder, record)
        if _is_model_missing(record):
            del record["model_fingerprint"]  # what is known of it stays as it is
        shares: set[float] = set()  # reported only while the predictor is asked
        progress = Progress("Auditing", plan.calls, report=shares.add)
        revive = partial(rescore.revived, values=record["settings"])
        predictions = pd.concat(evaluate(predictor, plan.cells(), folder, progress, revive=revive), ignore_index=True)
        outputs.write_audit(folder, design, predictions, plan.fingerprint)
        if shares:  # by now, the hardware in use is known
            record |= runs.provenance()
        runs.write_json(folder / runs.RUN, earlier | record | {"n_doubtful": 0})
        audit = cast(Audit, runs.read_json(folder / runs.AUDIT))
        from hf_taskdesc.reporting.audit import write_audit_report

        write_audit_report(folder)
    if audit["n_failed"] and all(row["difference"] is None for row in audit["comparisons"]):
        reason = predictions["raw"][predictions["status"] == "failed"].iloc[0]
        raise TaskDescError(f"So many requests failed that nothing can be compared. The first: {reason}")
    return audit


def _is_model_missing(record: runs.Record) -> bool:
    return has_local_model(record["settings"]) and not record["model_fingerprint"]


def _begin(folder: Path, record: runs.Record) -> runs.Record:
    """Start the folder, or bring an earlier release's up to date. Returns its `run.json`."""
    if not (folder / runs.RUN).exists():
        runs.write_json(folder / runs.RUN, record | runs.provenance())
    rescore.rescore(folder)
    stored, replies = runs.read_json(folder / runs.RUN), folder / journal.JOURNAL
    if "model_fingerprint" not in stored and not _is_model_missing(record):
        if replies.exists() and doubts.is_doubtful_model(record["settings"], replies):
            notice("An earlier release stored this model's replies, and they may be wrong or stale. Asking anew.")
            rescore.back_up(folder, journal.JOURNAL)
            replies.unlink()
        stored["model_fingerprint"] = record["model_fingerprint"]
        runs.write_json(folder / runs.RUN, stored)
    return stored


def _check_same_audit(folder: Path, record: runs.Record) -> None:
    if not runs.has_record(folder, runs.RUN):
        return
    stored = runs.read_json(folder / runs.RUN)
    if "identity" not in stored:
        raise runs.different("run", folder, ["it is not an audit"])
    was, now = without_secrets(stored["identity"]), dict(record["identity"])
    if was.pop(_MODIFIED, {}) not in ({}, _modified(record["settings"])) and not stored.get("model_fingerprint"):
        raise runs.different("audit", folder, [f"{_MODIFIED} changed"])
    changed = [f"{key} changed" for key in was | now if was.get(key) != now.get(key)]
    changed += inputs.changes(stored, {key: record.get(key) for key in ("model_fingerprint", "predictor_fingerprint")})
    if changed:
        raise runs.different("audit", folder, changed[:1])


def _modified(values: dict[str, Any]) -> dict[str, int]:
    files = Path(str(values["model_name_or_path"])).expanduser().glob("*.safetensors")
    return {file.name: file.stat().st_mtime_ns for file in files}
