"""Does a user's own description help or hurt?"""

from dataclasses import fields
from pathlib import Path
from typing import Any, Literal, cast, overload

from data_builders import plugins
from data_builders.errors import TaskDescError
from data_builders.files import Folder
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record, read_json
from data_builders.terminal import notice
from data_builders.user_files.tables import Source
from hf_taskdesc import runs
from hf_taskdesc.analysis.audit.types import Audit, AuditCost, AuditDesign
from hf_taskdesc.analysis.audit.verdicts import Judge
from hf_taskdesc.config.identity import changed_from, stored_defaults
from hf_taskdesc.config.recipe import named_plugins
from hf_taskdesc.config.settings import AUDIT_GROUPS, AuditSettings, PromptSettings, VerdictSettings
from hf_taskdesc.config.unused import unused_settings
from hf_taskdesc.config.validation import group_of, values_for
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.studies import inputs, outputs, user_data
from hf_taskdesc.studies.audit.asking import ask
from hf_taskdesc.studies.audit.design import design_of
from hf_taskdesc.studies.audit.models import joint_values, predictors_for, values_by_model
from hf_taskdesc.studies.audit.plan import Plan
from hf_taskdesc.studies.audit.preview import preview
from hf_taskdesc.studies.audit.variants import ablations_of, variants_of
from hf_taskdesc.studies.evaluate import Progress, evaluating
from hf_taskdesc.studies.rescore import rescore
from hf_taskdesc.studies.user_data import Descriptions

# These change no reply, and an audit's replies are scored and judged anew each time.
_FOR_VERDICTS = {"min_effect", "scoring_options", inputs.SCORER, *(field.name for field in fields(VerdictSettings))}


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
    earlier_defaults = stored_defaults(output_dir, "audit")
    by_model = values_by_model(settings, earlier_defaults)
    values, defaults = joint_values(by_model), values_for(AUDIT_GROUPS, {}, earlier_defaults)
    user_data.check_request("audit", values, output_dir, dry_run)
    described = user_data.read_descriptions(descriptions, values)
    folder = OutputFolder(Path(output_dir or "").expanduser(), "audit")
    stored = None if dry_run else folder.stored()
    table = user_data.Table.read(data, described, values).without_trained(by_model.values(), stored)

    wanted = group_of(AuditSettings, values)
    ablations = ablations_of(described, (stored or {}).get("ablations", {})) if wanted.ablate else {}
    variants, rank = variants_of(described, ablations, wanted.controls), values["eval_method"] == "rank"
    plan = Plan.of(table.task, list(by_model), table.pairs, variants, wanted, rank, values.get("draws"))
    design = design_of(plan, table.dataset, group_of(VerdictSettings, values))
    warnings = table.warnings(plan.scorer, has_examples=max(wanted.shots) > 0)
    for sentence in [*unused_settings(changed_from(defaults, values), values), *warnings]:
        notice(sentence)
    if dry_run:
        predictors = {model: CheckedPredictor.of(own) for model, own in by_model.items()}
        return preview(plan, predictors, group_of(PromptSettings, values), design)

    predictors, of_models = predictors_for(by_model, stored)
    record = {
        **user_data.new_record(values, defaults, table, warnings),
        "descriptions": {name: user_data.as_stored(each) for name, each in described.items()},
        "ablations": ablations,
        "data_fingerprint": plan.fingerprint,
        **of_models,
        **inputs.of_scorer(plan.scorer),
    }
    with plugins.in_use(named_plugins(values)):
        return _audit(folder, plan, predictors, record, design)


def _audit(
    folder: OutputFolder, plan: Plan, predictors: dict[str, CheckedPredictor], record: Record, design: AuditDesign
) -> Audit:
    """`design` is the start of `audit.json`."""
    with folder.claimed():
        if stored := folder.stored():
            user_data.check_same(folder, stored, record, _FOR_VERDICTS)
            rescore(folder)
            # The weights may be missing, as when a finished audit is read on another machine.
            record["model_fingerprint"] = record["model_fingerprint"] or stored.get("model_fingerprint")
        else:
            folder.update(**record, **runs.provenance())
        with evaluating(folder.path, Progress("Auditing", plan.calls)) as evaluation:
            predictions = ask(plan, predictors, Judge(design), evaluation)
        outputs.write_audit(folder.path, design, predictions, record["data_fingerprint"])
        folder.update(**record, **(runs.provenance() if evaluation.has_asked else {}))  # by now, the hardware is known
        audit = cast(Audit, read_json(folder.path / runs.AUDIT))
    from hf_taskdesc.reporting.audit.report import write_audit_report

    write_audit_report(folder.path)
    if audit["n_failed"] and all(row["difference"] is None for row in audit["comparisons"]):
        reason = predictions["raw"][predictions["status"] == "failed"].iloc[0]
        raise TaskDescError(f"So many requests failed that nothing can be compared. The first: {reason}")
    return audit
