"""Does a user's own description help or hurt?"""

from functools import partial
from pathlib import Path
from typing import Any, Literal, cast, overload

from data_builders import plugins
from data_builders.errors import TaskDescError
from data_builders.files import Folder
from data_builders.terminal import notice
from data_builders.user_files.tables import Source
from hf_taskdesc import runs
from hf_taskdesc.analysis.audit.types import Audit, AuditCost, AuditDesign
from hf_taskdesc.analysis.audit.verdicts import Judge
from hf_taskdesc.config.identity import without_secrets
from hf_taskdesc.config.recipe import named_plugins
from hf_taskdesc.config.settings import AuditSettings, PromptSettings, VerdictSettings
from hf_taskdesc.config.unused import unused_settings
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.scoring.prediction import SCORING_VERSION
from hf_taskdesc.studies import inputs, outputs, user_data
from hf_taskdesc.studies.audit import folder as audit_folder
from hf_taskdesc.studies.audit.asking import ask
from hf_taskdesc.studies.audit.design import design_of
from hf_taskdesc.studies.audit.models import joint_values, predictors_for, values_by_model
from hf_taskdesc.studies.audit.plan import Plan
from hf_taskdesc.studies.audit.preview import preview
from hf_taskdesc.studies.audit.variants import variants_of
from hf_taskdesc.studies.evaluate import Progress, evaluating
from hf_taskdesc.studies.upgrade import rescore
from hf_taskdesc.studies.user_data import Descriptions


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
    """Compare each description with a baseline, as `taskdesc audit` does. Returns the content of `audit.json`.

    Args:
        data: A file of pairs, a dataset's Hub id or folder, a DataFrame, a `Dataset` or a list of records.
        descriptions: A mapping from names to texts or to whole prompts, `{"system": …, "user": …}`. Or a YAML file
            of one.
        output_dir: Where the files go.
        dry_run: Ask and write nothing, and return the number of `calls` and `tokens`.
        **settings: The command's other options, such as `shots` and `baseline`. `model_name_or_path` may be a list.
            `scoring` and `predictor` also take the function or the class itself.
    """
    by_model = values_by_model(settings)
    values = joint_values(by_model)
    user_data.check_request("audit", values, output_dir, dry_run)
    described = user_data.read_descriptions(descriptions, values)
    table = user_data.Table.read(data, described, values)

    folder = Path(output_dir or "").expanduser()
    stored = None if dry_run else audit_folder.stored_record(folder)
    version = audit_folder.design_version(stored)
    if version == 1:
        values["draws"] = values["draws"] or audit_folder.FIRST_DRAWS
    wanted = group_of(AuditSettings, values)
    variants = variants_of(described, wanted, keep_layout=version > 1)
    plan = Plan.of(table.task, list(by_model), table.pairs, variants, wanted, values["eval_method"] == "rank")
    design = design_of(plan, table.dataset, group_of(VerdictSettings, values))
    warnings = table.warnings(plan.scorer, has_examples=max(wanted.shots) > 0)
    for sentence in [*unused_settings(audit_folder.changed_settings(values), values), *warnings]:
        notice(sentence)
    if dry_run:
        predictors = {model: CheckedPredictor.of(own) for model, own in by_model.items()}
        return preview(plan, predictors, group_of(PromptSettings, values), design)

    predictors, of_models = predictors_for(by_model, stored)
    record = {
        "kind": "audit",
        audit_folder.DESIGN_VERSION: version,
        "settings": without_secrets(values),
        "identity": audit_folder.identity(values, described, plan.fingerprint, version),
        "data_fingerprint": plan.fingerprint,
        **of_models,
        **inputs.of_scorer(plan.scorer),  # it may change, since an audit's replies are scored anew each time
        "scoring_version": SCORING_VERSION,
        "warnings": warnings,
    }
    with plugins.in_use(named_plugins(values)):
        return _audit(folder, plan, predictors, record, design)


def _audit(
    folder: Path, plan: Plan, predictors: dict[str, CheckedPredictor], record: runs.Record, design: AuditDesign
) -> Audit:
    """`record` is what `run.json` is to hold, and `design` the start of `audit.json`."""
    audit_folder.check_same_audit(folder, record)
    with runs.claimed(folder):
        earlier = audit_folder.begin(folder, record)
        if audit_folder.is_model_missing(record):
            del record["model_fingerprint"]  # what is known of it stays as it is
        progress = Progress("Auditing", plan.calls)
        with evaluating(folder, progress, revive=partial(rescore.revived, values=record["settings"])) as evaluation:
            predictions = ask(plan, predictors, Judge(design), evaluation)
        outputs.write_audit(folder, design, predictions, record["data_fingerprint"])
        if evaluation.has_asked:  # by now, the hardware in use is known
            record |= runs.provenance()
        runs.write_json(folder / runs.RUN, earlier | record | {"n_doubtful": 0})
        audit = cast(Audit, runs.read_json(folder / runs.AUDIT))
        from hf_taskdesc.reporting.audit.report import write_audit_report

        write_audit_report(folder)
    if audit["n_failed"] and all(row["difference"] is None for row in audit["comparisons"]):
        reason = predictions["raw"][predictions["status"] == "failed"].iloc[0]
        raise TaskDescError(f"So many requests failed that nothing can be compared. The first: {reason}")
    return audit
