"""Run an audit, which tests whether a user's own descriptions help or hurt, or preview its prompts and cost."""

import gc
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, cast, overload

import numpy as np
import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record, read_json
from data_builders.support import plugins
from data_builders.support.files import Folder
from data_builders.support.terminal import notice, say
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.tables import Source
from data_builders.user_files.templates import WholePrompt, as_stored, takes_examples
from hf_taskdesc import user_data
from hf_taskdesc.audit.options import AuditOptions, design_of
from hf_taskdesc.audit.plan import Plan, texts_to_test
from hf_taskdesc.audit.results import cost_of, write_audit
from hf_taskdesc.audit.types import Arm, Audit, AuditCost, AuditDesign
from hf_taskdesc.audit.verdicts import Judge
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.results.evaluation import Evaluation, Progress, evaluating
from hf_taskdesc.scoring.replies import reply_length
from hf_taskdesc.settings.audit_and_search_parts import VerdictSettings
from hf_taskdesc.settings.declaring import keys_of
from hf_taskdesc.settings.identity import stored_defaults
from hf_taskdesc.settings.predictor_parts import PredictorSettings, PromptSettings
from hf_taskdesc.statistics.paired import Replies
from hf_taskdesc.store import runs
from hf_taskdesc.store.fingerprints import SCORER, dtype_for, predictor_fingerprints, scorer_fingerprints
from hf_taskdesc.user_data import Descriptions

_DTYPES, _WITH_NONE = "scoring_dtypes", "with_none"  # keys of the record
# These change no reply, so a stored audit's replies are scored and judged again under them.
_FOR_VERDICTS = {_WITH_NONE, "scoring_options", SCORER, *keys_of(VerdictSettings)}

_MEASURED = 50  # prompts of each arm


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
        descriptions: A mapping from names to texts or to whole prompts, `{"system": …, "user": …}` or
            `{"messages": […]}`. Or a YAML file of one.
        output_dir: Where the files go.
        dry_run: Ask and write nothing, and return the number of `calls` and `tokens`.
        **settings: The command's other options, such as `shots` and `baseline`. `model_name_or_path`, `endpoint`
            and `api_key_env` may be lists. `scoring` and `predictor` also take the function or the class itself.
    """
    earlier_defaults = stored_defaults(output_dir, "audit")
    options = AuditOptions.parse(settings, earlier_defaults)
    user_data.check_request("audit", options.prompt, output_dir, dry_run)
    described = user_data.read_descriptions(descriptions, options.table.file_encoding)
    folder = OutputFolder(Path(output_dir or "").expanduser(), "audit")
    stored = None if dry_run else folder.stored()
    table = user_data.UserData.read(data, described, options.table).without_trained(options.models.values(), stored)
    if not takes_examples(described.values(), table.pairs):
        options = AuditOptions.parse(settings, {"shots": [0]} | earlier_defaults)
    wanted, models = options.audit, options.models

    texts = texts_to_test(described, wanted, _asks_without_description(options.verdicts, stored))
    rank = options.prompt.eval_method == "rank"
    plan = Plan.of(table.task, list(models), table.pairs, texts, wanted, rank)
    design = design_of(plan, table.dataset, options)
    warnings = table.warnings(plan.scorer, has_examples=max(wanted.shots) > 0)
    for sentence in [*options.unused, *warnings]:
        notice(sentence)
    if dry_run:
        return preview(plan, {name: CheckedPredictor.of(each) for name, each in models.items()}, options.prompt, design)

    predictors, of_models = _predictors(models, stored or {})
    record = {
        **user_data.new_record(options, table, warnings),
        "descriptions": {name: as_stored(each) for name, each in described.items()},
        "ablations": plan.ablations,
        _WITH_NONE: BASELINE in texts,
        "data_fingerprint": plan.fingerprint,
        **of_models,
        **scorer_fingerprints(plan.scorer),
    }
    with plugins.in_use(options.plugins):
        return _audit(folder, plan, predictors, record, design, next(iter(models.values())).server.concurrency)


def _asks_without_description(wanted: VerdictSettings, stored: Record | None) -> bool:
    """A gate pays for nothing that does not ship. A folder that has those replies already keeps them."""
    return wanted.max_loss is None or wanted.baseline == BASELINE or bool(stored and stored.get(_WITH_NONE, True))


def _predictors(models: Mapping[str, PredictorSettings], stored: Record) -> tuple[dict[str, CheckedPredictor], Record]:
    """Choose each model's predictor, in the precision that the audit began in, and give their part of the record."""
    earlier = stored.get(_DTYPES) or dict.fromkeys(models, stored.get(runs.SCORING_DTYPE))
    dtypes = {name: dtype_for(settings, earlier.get(name)) for name, settings in models.items()}
    predictors = {name: CheckedPredictor.of(settings.in_dtype(dtypes[name])) for name, settings in models.items()}
    first, *others = map(predictor_fingerprints, predictors.values())
    if not others:
        return predictors, {**first, runs.SCORING_DTYPE: next(iter(dtypes.values()))}
    served = [bool(each.server.endpoint) for each in models.values()]  # these have no fingerprint
    own = [each["model_fingerprint"] for each, is_served in zip((first, *others), served, strict=True) if not is_served]
    joined = " ".join(map(str, own)) if own and all(own) else None
    return predictors, {**first, "model_fingerprint": joined, _DTYPES: dtypes}


def _audit(
    folder: OutputFolder,
    plan: Plan,
    predictors: dict[str, CheckedPredictor],
    record: Record,
    design: AuditDesign,
    concurrency: int,
) -> Audit:
    """Ask what the folder still lacks, and write the results and the report. `design` starts `audit.json`."""
    with folder.claimed():
        if stored := folder.stored():
            user_data.check_same(folder, stored, record, _FOR_VERDICTS)
            # The weights may be missing, as when a finished audit is read on another machine.
            record["model_fingerprint"] = record["model_fingerprint"] or stored.get("model_fingerprint")
        else:
            folder.update(**record, **runs.provenance())
        with evaluating(folder.path, Progress("Auditing", plan.calls), concurrency) as evaluation:
            predictions = ask(plan, predictors, Judge(design), evaluation)
        write_audit(folder.path, design, predictions, record["data_fingerprint"])
        folder.update(**record, **(runs.provenance() if evaluation.has_asked else {}))  # by now, the hardware is known
        audit = cast(Audit, read_json(folder.path / runs.AUDIT))
    from hf_taskdesc.audit.report.page import write_audit_report

    write_audit_report(folder.path)
    if audit["n_failed"] and all(row["difference"] is None for row in audit["comparisons"]):
        reason = predictions["raw"][predictions["status"] == "failed"].iloc[0]
        raise TaskDescError(f"So many requests failed that nothing can be compared. The first: {reason}")
    if audit["n_truncated"] and not audit["gate"]:
        raise TaskDescError(f"The server cut {audit['n_truncated']:,} prompts, so the audit gives no advice.")
    return audit


def ask(plan: Plan, predictors: dict[str, CheckedPredictor], judge: Judge, evaluation: Evaluation) -> pd.DataFrame:
    """Ask the plan's calls and return all predictions. A finished model leaves `predictors`, which frees its memory."""
    tables: dict[Arm, pd.DataFrame] = {}
    waiting, look = plan.arms, 0

    def made(arm: Arm) -> int:
        return len(tables[arm]) if arm in tables else 0

    def left(arm: Arm) -> int:
        return len(plan.schedules[arm.shots]) - made(arm)

    while waiting:
        for model, arms in groupby(waiting, key=lambda arm: arm.model):
            for arm in arms:
                calls = slice(made(arm), plan.schedules[arm.shots].looks[look])
                # Truncated prompts are counted for each arm, and rule out a gate's pass and any advice.
                table = evaluation.ask(predictors[model], plan.episode_set(arm, calls), refuses_truncated=False)
                tables[arm] = pd.concat([tables[arm], table]) if arm in tables else table
            if not any(left(arm) for arm in waiting if arm.model == model):
                del predictors[model]
                gc.collect()
        waiting, look = [arm for arm in waiting if left(arm)], look + 1
        if waiting:
            unsettled = judge.unsettled({arm: Replies.of(table) for arm, table in tables.items()})
            waiting = [arm for arm in waiting if arm in unsettled]
            evaluation.expect(sum(map(left, waiting)))
    return pd.concat(tables.values(), ignore_index=True)


def preview(
    plan: Plan, predictors: Mapping[str, CheckedPredictor], prompt: PromptSettings, design: AuditDesign
) -> AuditCost:
    """Print some of the longest prompts, and return the number of `calls` and `tokens`."""
    model, shots = plan.models[0], max(plan.schedules)
    for name in _worth_showing(plan, design["baseline"]):
        (episode,) = plan.episode_set(Arm(model, name, shots), slice(1)).episodes
        examples = "1 example" if shots == 1 else f"{shots} examples"
        say(f"A prompt, for '{name}' with {examples}:\n\n{predictors[model].preview(episode)}\n")

    tokens, replies = dict.fromkeys(plan.models, 0.0), dict.fromkeys(plan.models, 0.0)
    for arm in plan.arms:
        calls = len(plan.schedules[arm.shots])
        sample = plan.episode_set(arm, slice(None, None, calls // _MEASURED + 1)).episodes
        tokens[arm.model] += calls * np.mean([predictors[arm.model].count_tokens(episode) for episode in sample])
        replies[arm.model] += calls * np.mean([reply_length(episode, prompt) for episode in sample])
    say(
        f"{'At most ' if plan.settings.sequential else ''}{plan.calls:,} calls, with about {sum(tokens.values()):,.0f} "
        f"prompt tokens and room for {sum(replies.values()):,.0f} reply tokens."
    )
    for model, price in design["prices"].items():
        say(f"If its replies fill that room, {model} costs about {cost_of(tokens[model], replies[model], price):,.4f}.")
    if not prompt.max_new_tokens:
        say("A reply that needs more room is asked for again. --max_new_tokens sets a firm limit.")
    return {"calls": plan.calls, "tokens": round(sum(tokens.values()))}


def _worth_showing(plan: Plan, baseline: str) -> list[str]:
    """Name the first description or else, if there is one, the first whole prompt and the baselines.

    Beside a whole prompt, it is less plain what form the baselines take.
    """
    own = [text for text in plan.texts.values() if text.kind == "description"]
    whole = [text.name for text in own if isinstance(text.description, WholePrompt)]
    if not whole:
        return [own[0].name]
    return [name for name in dict.fromkeys([whole[0], baseline, BASELINE]) if name in plan.texts]
