"""Run `taskdesc predict`: have a model answer a file of inputs, and write its replies as rows to train on."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_builders import reasoning
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record
from data_builders.support import plugins
from data_builders.support.files import Folder
from data_builders.support.terminal import notice, say, status
from data_builders.user_files import tables
from data_builders.user_files.cells import as_json
from data_builders.user_files.descriptions import Levels, descriptions_in, read_levels
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.own_data import FULL, OwnData, Prompting
from data_builders.user_files.templates import WholePrompt, variables_of
from data_builders.user_files.unanswered import OUTPUT, RAW, STATUS, Records, read_unanswered
from hf_taskdesc import user_data
from hf_taskdesc.predictors.local_model import LocalModel
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.results.evaluation import EpisodeSet, Progress, evaluating
from hf_taskdesc.scoring.replies import WHOLE
from hf_taskdesc.scoring.scorers import CheckedScorer
from hf_taskdesc.settings.audit_and_search_parts import PREDICT_GROUPS, InputSettings, PredictSettings
from hf_taskdesc.settings.checks import check_predictor
from hf_taskdesc.settings.conversion import values_for
from hf_taskdesc.settings.declaring import Values, part_of
from hf_taskdesc.settings.identity import Parsed, stored_defaults
from hf_taskdesc.settings.predictor_parts import PredictorSettings
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.settings.unused import predictor_rules, unused_settings
from hf_taskdesc.store import runs
from hf_taskdesc.store.fingerprints import dtype_for, predictor_fingerprints
from hf_taskdesc.store.journal import JOURNAL
from hf_taskdesc.store.trained_prompt import read_prompt, tell_of_missing_prompt

_FAULTS = {
    "cut_off": "reached the token limit",
    "refused": "were refusals",
    "unparsed": "were empty",
}


@dataclass(frozen=True)
class _Options(Parsed):
    asking: PredictSettings
    table: InputSettings
    predictor: PredictorSettings

    @classmethod
    def parse(cls, given: Values, earlier_defaults: Values) -> "_Options":
        values = values_for(PREDICT_GROUPS, given, earlier_defaults)
        parts = part_of(PredictSettings, values), part_of(InputSettings, values), PredictorSettings.of(values)
        check_predictor(parts[-1])
        return cls(values, values_for(PREDICT_GROUPS, {}, earlier_defaults), *parts)


def run_predict(
    data: tables.Source,
    descriptions: user_data.Descriptions | None = None,
    *,
    output_dir: Folder | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> pd.DataFrame:
    """Have a model answer some inputs, as `taskdesc predict` does. Returns the rows of `replies.jsonl`.

    Args:
        data: A file of inputs, a dataset's Hub id or folder, a DataFrame, a `Dataset` or a list of records.
        descriptions: The prompt, as for `run_audit`: the one named `full`, or else the first. By default it is the one
            that the model was tuned with here, if any.
        output_dir: Where the files go.
        dry_run: Ask and write nothing. Print the first prompt, and return the rows without their replies.
        **settings: The command's other options. `predictor` also takes the function or the class itself.
    """
    # 1. The settings, with those of a tuned model's training as their defaults.
    earlier_defaults = stored_defaults(output_dir, "predict")
    options = _Options.parse(settings, earlier_defaults)
    user_data.check_request("prediction", options.predictor.prompt, output_dir, dry_run)
    user_data.required_name(options.predictor)
    for sentence in unused_settings(options.changed, predictor_rules(options.predictor)):
        notice(sentence)
    trained = _as_trained(options.predictor, has_own_prompt=descriptions is not None)
    stored_prompt, level = trained.pop("descriptions", None), trained.pop("condition", None)
    options = _Options.parse(trained | settings, earlier_defaults)

    # 2. An episode for each row that can be asked.
    if descriptions is None:
        levels = read_levels(stored_prompt) if stored_prompt else {}
    else:
        levels = _with_full(read_levels(descriptions, options.table.file_encoding))
    records, family = _read(data, levels, options)
    folder = OutputFolder(Path(output_dir or "").expanduser(), "predict")
    dtype = dtype_for(options.predictor, None if dry_run else (folder.stored() or {}).get(runs.SCORING_DTYPE))
    predictor = CheckedPredictor.of(options.predictor.in_dtype(dtype))
    episodes = dict(_episodes(family, level or family.levels[-1], predictor, options.predictor))
    if not episodes:
        with tables.naming(data):
            raise family.left_out.as_error()
    warnings = family.left_out.tell()
    if dry_run:
        say(f"{predictor.preview(next(iter(episodes.values())))}\n\nInputs to answer: {len(episodes):,}.")
        return pd.DataFrame(records.values(), dtype=object)

    # 3. The replies. The journal keeps them, so a second call pays for none again.
    record = {**options.for_record, "warnings": warnings, runs.SCORING_DTYPE: dtype}
    record |= {"data_fingerprint": _fingerprint(list(episodes.values())), **predictor_fingerprints(predictor)}
    with plugins.in_use(options.plugins), folder.claimed():
        asked = _ask(folder, record, predictor, list(episodes.values()), options.predictor.server.concurrency)
        has_own_limit = bool(options.predictor.prompt.max_new_tokens)
        replies = {where: _reply(row, has_own_limit) for where, row in zip(episodes, asked.itertuples(), strict=True)}
        rows = [row | replies.get(where, {OUTPUT: None, STATUS: "not_asked"}) for where, row in records.items()]
        with folder.writing(whole=True) as staged:
            text = "".join(f"{as_json(row)}\n" for row in rows)
            # Half an emoji is no UTF-8, and this writes it as JSON's own escape.
            (staged / runs.REPLIES).write_bytes(text.encode(errors="backslashreplace"))
    if shown := [name for name in variables_of(descriptions_in(levels)) if name != "input"]:
        notice(f"The prompt shows {', '.join(shown)}. To train on the replies, give `train` the same --descriptions.")
    _tell_of(rows, folder.path / runs.REPLIES)
    return pd.DataFrame(rows, dtype=object)


def _as_trained(settings: PredictorSettings, has_own_prompt: bool) -> dict[str, Any]:
    """Return the settings under which a model of ours was trained, as far as they bear on asking it."""
    model = str(settings.model.model_name_or_path), settings.model.model_revision
    if not (record := settings.may_be_ours and runs.training_record(*model)):
        return {}
    training = Recipe.stored(record["settings"])
    if training.data.shots:
        notice(f"The model was trained with {training.data.shots} examples in each prompt, and gets none here.")
    if not has_own_prompt:
        tell_of_missing_prompt(training)
    trained = {} if has_own_prompt else read_prompt(*model, training)
    if settings.is_local and runs.file_of_model(*model, "adapter_config.json"):  # it makes up for the rounding
        trained |= {key: training.flat[key] for key in ("load_in_4bit", "load_in_8bit")}
    return trained


def _with_full(levels: Levels) -> Levels:
    """Name the prompt to send `full`. Of the others, only whole prompts matter, since they name columns to send."""
    chosen = FULL if FULL in levels else next(iter(levels))
    if len(levels) > 1:
        status(f"Using the prompt '{chosen}'.")
    kept = {name: each for name, each in levels.items() if name == chosen or isinstance(each, WholePrompt)}
    return {FULL if name == chosen else name: each for name, each in kept.items()}


def _read(data: tables.Source, levels: Levels, options: _Options) -> tuple[Records, OwnData]:
    prompting = Prompting.of(
        levels, "descriptions", tables.Options(**vars(options.table)), options.asking.description_role
    )
    with tables.naming(data):
        records, rows = read_unanswered(data, prompting.columns, prompting.options, left_out := LeftOut())
        parts, own_name = prompting.applied({"test": rows}, left_out, is_scored=False)
    return records, prompting.family(data, parts, own_name, left_out)


def _episodes(
    family: OwnData, level: str, predictor: CheckedPredictor, settings: PredictorSettings
) -> Iterator[tuple[str, Episode]]:
    """Yield each row's place and episode, and leave out those that a local model has no room for."""
    local = predictor.instance if settings.is_local else None
    is_chat = local.is_chat if isinstance(local, LocalModel) else settings.prompt.prompt_format in ("auto", "chat")
    # Outside a chat, a reply ends where the model begins to invent the next input.
    reader = replace(CheckedScorer.named("contains"), reads=WHOLE if is_chat else "reply")
    for episode in family.episodes("test", 0, np.random.default_rng(0)):
        where = family.row_of(episode).where
        episode = replace(family.describe(episode, level), scoring=reader.name, scorer=reader)
        try:
            if local:
                predictor.count_tokens(episode)
        except Unusable as fault:
            family.left_out.add(fault, where)
        else:
            yield where, episode


def _fingerprint(episodes: Sequence[Episode]) -> str:
    return hashlib.sha256(json.dumps([each.to_row() for each in episodes]).encode()).hexdigest()[:16]


def _ask(
    folder: OutputFolder, record: Record, predictor: CheckedPredictor, episodes: Sequence[Episode], concurrency: int
) -> pd.DataFrame:
    if (stored := folder.stored()) and (folder.path / JOURNAL).exists():
        user_data.check_same(folder, stored, record)
    else:  # with no reply yet, a corrected command may take the folder
        folder.update(**record, **runs.provenance())
    with evaluating(folder.path, Progress("Answering", len(episodes)), concurrency) as evaluation:
        return evaluation.ask(predictor, EpisodeSet(episodes, [[row] for row in range(len(episodes))], {}))


def _reply(asked: Any, has_own_limit: bool) -> Record:
    """Return a row's new columns. A reply that was cut short is nothing to train on, unless the user set the limit."""
    answer, raw = (None if pd.isna(text) else text for text in (asked.prediction, asked.raw))
    if asked.status == "cut_off" and has_own_limit:
        answer = (reasoning.final_part(raw or "") or "").strip() or None
    found = {OUTPUT: answer} if asked.status == "ok" else {OUTPUT: answer, STATUS: asked.status}
    return found | {RAW: raw} if raw and raw.strip() != answer else found


def _tell_of(rows: Sequence[Record], path: Path) -> None:
    faults = Counter(row.get(STATUS) for row in rows)
    for fault, said in _FAULTS.items():
        if faults[fault]:
            notice(f"{faults[fault]:,} of {len(rows):,} replies {said}. They have the {STATUS} '{fault}'.")
    say(f"Answered {sum(row[OUTPUT] is not None for row in rows):,} of {len(rows):,} inputs: {path}")
    if faults["failed"]:
        reason = next(row.get(RAW) for row in rows if row.get(STATUS) == "failed")
        raise TaskDescError(
            f"{faults['failed']:,} requests failed. Run the same command again to retry them. The first: {reason}"
        )
