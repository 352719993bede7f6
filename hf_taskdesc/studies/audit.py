"""Does a user's own description help or hurt?"""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.files import Folder
from data_builders.terminal import notice, progress_bar, say
from data_builders.user_files.descriptions import read_descriptions
from data_builders.user_files.tables import Source, name_of, read_pairs
from hf_taskdesc import runs
from hf_taskdesc.encoding import wording
from hf_taskdesc.evaluation.choose import predictor_for
from hf_taskdesc.evaluation.failures import FailureWatch
from hf_taskdesc.evaluation.labels import scoring_warnings
from hf_taskdesc.evaluation.predictions import prediction_table
from hf_taskdesc.evaluation.predictor import SCORING_VERSION
from hf_taskdesc.grid import packaged
from hf_taskdesc.identity import identity_of, without_secrets
from hf_taskdesc.settings import (
    AUDIT_GROUPS,
    AuditSettings,
    EndpointSettings,
    ModelSettings,
    PromptSettings,
    TableSettings,
)
from hf_taskdesc.studies import doubts, inputs, journal, outputs, rescore
from hf_taskdesc.studies.audit_plan import Plan
from hf_taskdesc.unused import unused_settings
from hf_taskdesc.validation import check_predictor, group_of, values_for

_MODIFIED = "the model's files"  # a key of the first release's identity: when each file was last written


def run_audit(
    data: Source,
    descriptions: Folder | Mapping[str, str],
    *,
    output_dir: Folder | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Compare each description with having none, as `taskdesc audit` does. Returns the content of `audit.json`.

    `data` is a file of pairs, a dataset's Hub id or folder, a DataFrame, a `Dataset` or a list of records.
    `descriptions` maps names to texts, or is a YAML file that does. `settings` are the command's other options, such
    as `model_name_or_path` and `shots`. With `dry_run`, nothing is asked or written, and the result is the number of
    `calls` and `tokens`.
    """
    values = values_for(AUDIT_GROUPS, settings)
    check_predictor(values)
    if not values["model_name_or_path"]:
        raise TaskDescError("Set model_name_or_path: a Hub id, a folder or, with endpoint, the served model's name.")
    if not output_dir and not dry_run:
        raise TaskDescError("Set output_dir, as in --output_dir outputs/my-audit.")
    source, dataset = (packaged(data), str(data)) if isinstance(data, str | os.PathLike) else (data, name_of(data))
    if isinstance(descriptions, str | os.PathLike):
        descriptions = packaged(descriptions)
    described = read_descriptions(descriptions, values["file_encoding"])
    pairs = read_pairs(source, **vars(group_of(TableSettings, values)))
    plan = Plan.of(name_of(data), pairs, described, group_of(AuditSettings, values), values["eval_method"] == "rank")
    changed = identity_of(values, values_for(AUDIT_GROUPS, {}))
    warnings = scoring_warnings([(pair.input, pair.outputs) for pair in pairs], plan.scoring)
    for sentence in [*unused_settings(changed, values), *warnings]:
        notice(sentence)
    if dry_run or not output_dir:
        return _preview(plan, values)

    folder = Path(output_dir).expanduser()
    record = {
        "kind": "audit",
        "settings": without_secrets(values),
        "identity": changed | {"descriptions": described, "the data": plan.fingerprint},
        "data_fingerprint": plan.fingerprint,
        "model_fingerprint": inputs.model_fingerprint(values),
        "scoring_version": SCORING_VERSION,
        "warnings": warnings,
    }
    design = {"model": values["model_name_or_path"], "dataset": dataset}
    design |= {"task": plan.task, "seed": values["seed"], "scoring": plan.scoring, "queries": len(plan.queries)}
    design |= {"draws": len(plan.draws), "calls": plan.calls, "descriptions": list(map(asdict, plan.variants))}
    _check_same_audit(folder, record)
    with runs.claimed(folder):
        earlier = _begin(folder, record)
        if not record["model_fingerprint"] and not values["endpoint"]:
            del record["model_fingerprint"]  # the model is not here, so what is known of it stays as it is
        predictions, has_asked = _ask(plan, values, folder)
        outputs.write_audit(folder, design, predictions, plan.fingerprint)
        if has_asked:  # by now, the hardware in use is known
            record |= runs.provenance()
        runs.write_json(folder / runs.RUN, earlier | record | {"n_doubtful": 0})
        audit = runs.read_json(folder / runs.AUDIT)
        from hf_taskdesc.reporting.audit import write_audit_report

        write_audit_report(folder)
    if audit["n_failed"] and all(row["difference"] is None for row in audit["comparisons"]):
        reason = predictions["raw"][predictions["status"] == "failed"].iloc[0]
        raise TaskDescError(f"So many requests failed that nothing can be compared. The first: {reason}")
    return audit


def _begin(folder: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Start the folder, or bring an earlier release's up to date. Returns its `run.json`."""
    if not (folder / runs.RUN).exists():
        runs.write_json(folder / runs.RUN, record | runs.provenance())
    rescore.rescore(folder)
    stored, replies = runs.read_json(folder / runs.RUN), folder / journal.JOURNAL
    if "model_fingerprint" not in stored and (record["model_fingerprint"] or record["settings"]["endpoint"]):
        if replies.exists() and doubts.is_doubtful_model(record["settings"], replies):
            notice("An earlier release stored this model's replies, and they may be wrong or stale. Asking anew.")
            rescore.back_up(folder, journal.JOURNAL)
            replies.unlink()
        stored["model_fingerprint"] = record["model_fingerprint"]
        runs.write_json(folder / runs.RUN, stored)
    return stored


def _ask(plan: Plan, values: dict[str, Any], folder: Path) -> tuple[pd.DataFrame, bool]:
    """Every prediction, and whether the model had to be asked for any."""

    @cache
    def predictor() -> Any:
        """Loaded only if something is left to ask."""
        model, prompt = group_of(ModelSettings, values), group_of(PromptSettings, values)
        return predictor_for(model, prompt, group_of(EndpointSettings, values), values["per_device_eval_batch_size"])

    tables, position = [], 0
    with journal.opened(folder / journal.JOURNAL) as kept, progress_bar("Auditing", plan.calls) as bar:
        watch = FailureWatch(has_replies=bool(kept.known or kept.outdated))
        if kept.known or kept.outdated:
            notice(f"{len(kept.known) + len(kept.outdated):,} of {plan.calls:,} replies are in {folder} already.")
        if kept.outdated:
            notice("An earlier release stored some. They are rescored, or asked for again if they may be incomplete.")
        for name, shots, episodes in plan.cells():
            keys = [json.dumps([name, shots, episode["draw"], episode["id"]]) for episode in episodes]
            for key, episode in zip(keys, episodes, strict=True):
                if key in kept.outdated and not doubts.is_doubtful_reply(episode, kept.outdated[key], values):
                    kept.add(key, rescore.read_again(episode, kept.outdated[key], values))
            todo = [row for row, key in enumerate(keys) if key not in kept.known]
            bar.update(len(keys) - len(todo))
            for index, prediction in predictor().predict([episodes[row] for row in todo]) if todo else ():
                kept.add(keys[todo[index]], prediction)
                watch.note(position + todo[index], prediction)
                bar.update(1)
            position += len(keys)
            tables.append(prediction_table(episodes, [kept.known[key] for key in keys], split="test", shots=shots))
    return pd.concat(tables, ignore_index=True), predictor.cache_info().currsize > 0


def _preview(plan: Plan, values: dict[str, Any]) -> dict[str, Any]:
    model, prompt = group_of(ModelSettings, values), group_of(PromptSettings, values)
    if values["endpoint"]:
        from hf_taskdesc.evaluation.endpoint import request_for

        def written(episode: dict[str, Any]) -> tuple[str, int]:
            request = request_for(episode, "", prompt, group_of(EndpointSettings, values))
            text = request.get("prompt") or "\n".join(f"[{m['role']}]\n{m['content']}" for m in request["messages"])
            return text, len(text) // 4  # an endpoint's tokenizer is unknown
    else:
        from hf_taskdesc.encoding.choose import encoding_for
        from hf_taskdesc.models.pretrained import locate

        source = locate(model)
        encoding = encoding_for(source.tokenizer(), source.config, prompt)

        def written(episode: dict[str, Any]) -> tuple[str, int]:
            input_ids = encoding.prompt(episode).input_ids
            return encoding.tokenizer.decode(input_ids), len(input_ids)

    tokens = replies = 0.0
    for name, shots, episodes in plan.cells():
        if (name, shots) == (plan.variants[1].name, plan.shots[-1]):
            say(f"A prompt, for '{name}' with {shots} examples:\n\n{written(episodes[0])[0]}\n")
        tokens += len(episodes) * np.mean([written(episode)[1] for episode in episodes[:: len(episodes) // 50 + 1]])
        replies += sum(wording.reply_length(episode, prompt) for episode in episodes)
    say(f"{plan.calls:,} calls, with about {tokens:,.0f} prompt tokens and room for {replies:,.0f} reply tokens.")
    if not prompt.max_new_tokens:
        say("A reply that needs more room is asked for again. --max_new_tokens sets a firm limit.")
    return {"calls": plan.calls, "tokens": round(tokens)}


def _check_same_audit(folder: Path, record: dict[str, Any]) -> None:
    if not runs.holds(folder, runs.RUN):
        return
    stored = runs.read_json(folder / runs.RUN)
    if "identity" not in stored:
        raise runs.different("run", folder, ["it is not an audit"])
    was, now = without_secrets(stored["identity"]), dict(record["identity"])
    if was.pop(_MODIFIED, {}) not in ({}, _modified(record["settings"])) and not stored.get("model_fingerprint"):
        raise runs.different("audit", folder, [f"{_MODIFIED} changed"])
    changed = [f"{key} changed" for key in was | now if was.get(key) != now.get(key)]
    changed += inputs.changes(stored, {"model_fingerprint": record["model_fingerprint"]})
    if changed:
        raise runs.different("audit", folder, changed[:1])


def _modified(values: dict[str, Any]) -> dict[str, int]:
    files = Path(values["model_name_or_path"]).expanduser().glob("*.safetensors")
    return {file.name: file.stat().st_mtime_ns for file in files}
