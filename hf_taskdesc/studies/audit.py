"""Does a user's own description help or hurt?"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.files import Folder
from data_builders.pairs import Pair
from data_builders.terminal import notice, progress_bar, say
from data_builders.user_files.descriptions import read_descriptions
from data_builders.user_files.tables import read_pairs
from hf_taskdesc import runs
from hf_taskdesc.analysis.verdicts import judge
from hf_taskdesc.encoding import wording
from hf_taskdesc.evaluation.choose import predictor_for
from hf_taskdesc.evaluation.predictions import prediction_table, write_predictions
from hf_taskdesc.evaluation.query_accuracy.matching import words
from hf_taskdesc.grid import packaged
from hf_taskdesc.identity import identity_of
from hf_taskdesc.reporting.audit import write_audit_report
from hf_taskdesc.settings import (
    AUDIT_GROUPS,
    AuditSettings,
    EndpointSettings,
    ModelSettings,
    PromptSettings,
    TableSettings,
)
from hf_taskdesc.studies import journal
from hf_taskdesc.studies.audit_plan import Plan
from hf_taskdesc.validation import check_predictor, group_of, values_for


def run_audit(
    data: Folder,
    descriptions: Folder | Mapping[str, str],
    *,
    output_dir: Folder | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Compare each description with having none, as `taskdesc audit` does. Returns the content of `audit.json`.

    `data` is a file of pairs, or a dataset's Hub id or folder. `descriptions` maps names to texts, or is a YAML file
    that does. `settings` are the command's other options, such as `model_name_or_path` and `shots`. With `dry_run`,
    nothing is asked or written, and the result is the number of `calls` and `tokens`.
    """
    values = values_for(AUDIT_GROUPS, settings)
    check_predictor(values)
    if not values["model_name_or_path"]:
        raise TaskDescError("Set model_name_or_path: a Hub id, a folder or, with endpoint, the served model's name.")
    if not output_dir and not dry_run:
        raise TaskDescError("Set output_dir, as in --output_dir outputs/my-audit.")
    described = read_descriptions(descriptions if isinstance(descriptions, Mapping) else packaged(descriptions))
    pairs = read_pairs(packaged(data), **vars(group_of(TableSettings, values)))
    _check_scoring(pairs, values["scoring"])
    plan = Plan.of(Path(data).stem, pairs, described, group_of(AuditSettings, values), values["eval_method"] == "rank")
    if dry_run or not output_dir:
        return _preview(plan, values)

    folder = Path(output_dir).expanduser()
    identity = identity_of(values, values_for(AUDIT_GROUPS, {})) | {
        "descriptions": described,
        "the data": plan.fingerprint,
    }
    identity["the model's files"] = _weights(values)
    _check_same_audit(folder, identity)
    with runs.claimed(folder):
        record = {"kind": "audit", "settings": values, "identity": identity, "data_fingerprint": plan.fingerprint}
        runs.write_json(folder / runs.RUN, record | runs.provenance())
        predictions, scores = _ask(plan, values, folder)
        runs.write_json(folder / runs.RUN, record | runs.provenance())  # by now, the hardware in use is known
        write_predictions(folder / runs.PREDICTIONS, predictions)
        verdicts = judge(plan.variants, plan.shots, scores)
        about = {"model": values["model_name_or_path"], "dataset": str(data), "task": plan.task, "seed": values["seed"]}
        counts = {f"n_{status}": int((predictions["status"] == status).sum()) for status in ("unparsed", "failed")}
        counts["n_shortened"] = int((predictions["dropped_examples"] > 0).sum())
        design = {"scoring": plan.scoring, "queries": len(plan.queries), "draws": len(plan.draws), "calls": plan.calls}
        described_as = {"descriptions": [asdict(variant) for variant in plan.variants]}
        runs.write_json(folder / runs.AUDIT, about | design | counts | described_as | verdicts)
        cell = about | {"run_id": plan.fingerprint, "split": "test", "task_prediction": False}
        runs.write_rows(
            folder / runs.RESULTS, (cell | {"condition": row["description"]} | row for row in verdicts["accuracies"])
        )
        write_audit_report(folder)
    return runs.read_json(folder / runs.AUDIT)


def _ask(plan: Plan, values: dict[str, Any], folder: Path) -> tuple[pd.DataFrame, dict[tuple[str, int], np.ndarray]]:
    @cache
    def predictor() -> Any:
        """Loaded only if something is left to ask."""
        model, prompt = group_of(ModelSettings, values), group_of(PromptSettings, values)
        return predictor_for(model, prompt, group_of(EndpointSettings, values), values["per_device_eval_batch_size"])

    tables, scores = [], {}
    with journal.opened(folder / "journal.jsonl") as kept, progress_bar("Auditing", plan.calls) as bar:
        if kept.known:
            notice(f"{len(kept.known):,} of {plan.calls:,} replies are in {folder} already.")
        for name, shots, episodes in plan.cells():
            keys = [json.dumps([name, shots, episode["draw"], episode["id"]]) for episode in episodes]
            todo = [row for row, key in enumerate(keys) if key not in kept.known]
            bar.update(len(keys) - len(todo))
            for index, prediction in predictor().predict([episodes[row] for row in todo]) if todo else ():
                kept.add(keys[todo[index]], prediction)
                bar.update(1)
            table = prediction_table(episodes, [kept.known[key] for key in keys], split="test", shots=shots)
            scores[name, shots] = table["correct"].to_numpy(float, na_value=np.nan).reshape(-1, len(plan.queries)).T
            tables.append(table)
    return pd.concat(tables, ignore_index=True), scores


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
    say(f"{plan.calls:,} calls, with about {tokens:,.0f} prompt tokens and at most {replies:,.0f} reply tokens.")
    return {"calls": plan.calls, "tokens": round(tokens)}


def _check_scoring(pairs: list[Pair], scoring: str) -> None:
    if scoring != "exact" and sum(words(pair.input) == words(pair.outputs[0]) for pair in pairs) > len(pairs) / 2:
        notice(
            f"Most outputs differ from their inputs in case or punctuation at most, which '{scoring}' scoring ignores. "
            "You probably want --scoring exact."
        )


def _weights(values: dict[str, Any]) -> dict[str, int]:
    """Replies from before a local model was trained again must not be reused."""
    files = [] if values["endpoint"] else Path(values["model_name_or_path"]).expanduser().glob("*.safetensors")
    return {file.name: file.stat().st_mtime_ns for file in files}


def _check_same_audit(folder: Path, identity: dict[str, Any]) -> None:
    if not runs.holds(folder, runs.RUN):
        return
    stored = runs.read_json(folder / runs.RUN).get("identity")
    if stored is None:
        raise runs.different("run", folder, ["it is not an audit"])
    if changed := [key for key in stored | identity if stored.get(key) != identity.get(key)]:
        raise runs.different("audit", folder, [f"{changed[0]} changed"])
