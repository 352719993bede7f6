"""Ask the untuned model what a fine-tune is asked: the user's held-out rows, and the listening check."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import pandas as pd
from accelerate.utils.memory import clear_device_cache

from data_builders.episodes import Episode
from data_builders.store.records import Record
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.own_data import FULL, OwnData
from hf_taskdesc.data.run_data import Data, at_level
from hf_taskdesc.listening.check import Replies, replies_to, side_by_side
from hf_taskdesc.listening.questions import Question, questions_for
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.predictors.local_model import LocalModel
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.results.evaluation import EpisodeSet, Evaluation
from hf_taskdesc.scoring.query_accuracy.symbols import words
from hf_taskdesc.scoring.replies import BY_OVERLAP
from hf_taskdesc.scoring.scorers import scorer_of
from hf_taskdesc.settings.predictor_parts import Dtype, PredictorSettings
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import columns, runs
from hf_taskdesc.training.config import TaskDescConfig

_LAST_ASKED: dict[str, tuple[pd.DataFrame, Replies]] = {}  # a sweep's cells mostly ask the same of the same model


@dataclass(frozen=True)
class Untuned:
    """The model that a fine-tune began as, with what it is asked."""

    settings: PredictorSettings
    episodes: Sequence[Episode]  # the held-out rows, with their prompt even if the fine-tune does without
    questions: Sequence[Question]
    args: TaskDescConfig

    @classmethod
    def of(cls, recipe: Recipe, args: TaskDescConfig, data: Data, dtype: Dtype | None) -> "Untuned | None":
        """Return it for a run that trains on a user's rows, or scores an adapter on them. Any other has none."""
        is_wanted = recipe.report.compare_with_base and recipe.predictor.is_local and isinstance(data.family, OwnData)
        if not (is_wanted and "test" in data.tests):
            return None
        if not (settings := recipe.predictor if recipe.training.do_train else _base_of(recipe.predictor)):
            return None
        own = [episode.with_shots(recipe.eval_shots[-1]) for episode in data.tests["test"]]
        lacks_prompt = own[0].condition == BASELINE and FULL in data.family.levels
        return cls(
            settings.in_dtype(dtype),
            at_level(data.family, own, FULL) if lacks_prompt else own,
            questions_for(own),
            args,
        )

    def ask(self, evaluation: Evaluation, data: Data) -> tuple[pd.DataFrame, Replies]:
        """Return its `columns.UNTUNED_PREDICTIONS` and its replies to the questions, and free its memory again."""
        predictor = CheckedPredictor.of(self.settings, self.args.device, data)
        asked = [*self.episodes, *(question.episode for question in self.questions)]
        scorers = [each.options if each.is_built_in else each.identity for each in map(scorer_of, self.episodes)]
        key = repr([self.settings.model, self.settings.prompt, predictor.fingerprint(), scorers, asked])
        if key in _LAST_ASKED:
            evaluation.bar.total -= len(self.episodes)
            return _LAST_ASKED[key]
        keys = [("untuned", row) for row in range(len(self.episodes))]
        table = evaluation.ask(predictor, EpisodeSet(self.episodes, keys, {}))
        table = table[list(columns.UNTUNED_PREDICTIONS)].rename(columns=columns.UNTUNED_PREDICTIONS)
        _LAST_ASKED.clear()
        _LAST_ASKED[key] = table, self._replies_of(predictor)
        del predictor
        clear_device_cache(garbage_collection=True)
        return _LAST_ASKED[key]

    def beside(self, tuned: pd.DataFrame, own: pd.DataFrame) -> pd.DataFrame:
        """Return the fine-tune's predictions on the held-out rows, with this model's and the agreement of the two."""
        replies = (table.fillna("") for table in (tuned["prediction"], own["untuned_prediction"]))
        return tuned.join(own).assign(untuned_agreement=list(map(_agreement, self.episodes, *replies)))

    def listening(self, tuned: CheckedPredictor, own_replies: Replies) -> list[Record]:
        """Ask the fine-tune the questions too, and return the rows of `listening.jsonl`."""
        return side_by_side(self.questions, self._replies_of(tuned), own_replies)

    def _replies_of(self, predictor: CheckedPredictor) -> Replies:
        if self.args.process_index:
            return {}
        return replies_to(self.questions, cast(LocalModel, predictor.instance).loaded, self.args.disable_tqdm)


def _agreement(episode: Episode, reply: str, other: str) -> float:
    """Free text agrees as far as it overlaps. Any other reply must have the same words."""
    if not (reply and other):
        return 0.0
    if episode.scoring in BY_OVERLAP:
        return scorer_of(episode)(reply, [other], episode).value
    return float(words(reply) == words(other))


def _base_of(settings: PredictorSettings) -> PredictorSettings | None:
    """Return the settings of an adapter's base, in the adapter's chat template. A whole model has no known base."""
    source, prompt = locate(settings.model), settings.prompt
    if not source.is_adapter:
        return None
    template = runs.file_of_model(source.name, settings.model.model_revision, "chat_template.jinja")
    if template and prompt.prompt_format in ("auto", "chat") and not prompt.chat_template_path:
        prompt = replace(prompt, chat_template_path=str(template))
    base = replace(settings.model, model_name_or_path=source.base, model_revision=source.base_revision)
    return replace(settings, model=base, prompt=prompt)
