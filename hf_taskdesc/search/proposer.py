"""Set up a search's two models: the one that answers queries, and the proposer, which writes descriptions."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from data_builders.episodes import Episode
from data_builders.store.records import Record
from hf_taskdesc.predictors.local_model import LocalModel
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.results.evaluation import Answerer, EpisodeSet
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.search.proposals import Request
from hf_taskdesc.settings.audit_and_search_parts import ProposerSettings
from hf_taskdesc.settings.checks import check_predictor
from hf_taskdesc.settings.predictor_parts import LOCAL, ModelSettings, PluginSettings, PredictorSettings, PromptSettings
from hf_taskdesc.store import runs
from hf_taskdesc.store.fingerprints import PROPOSER, dtype_for, predictor_fingerprints

_OTHER_KEY = "PROPOSER_API_KEY"
_PROPOSER_DTYPE = "proposer_dtype"  # a key of the record
_LIMITS = ("max_tokens", "max_completion_tokens", "stop", "response_format")  # these are meant for answers
# Token limits. An endpoint charges only for the tokens that are used, while a small local model uses all it gets.
_REMOTE_TOKENS, _LOCAL_TOKENS = 2048, 64
_CHARACTERS_PER_TOKEN = 3
# A reply is ended at "Input:" unless its answer has the like, and `contains` reads all of the rest.
_READ_WHOLE: dict[str, Any] = {"answers": ["-\nInput: -"], "scoring": "contains"}


def proposer_settings(
    answering: PredictorSettings, wanted: ProposerSettings, longest_text: int
) -> PredictorSettings | None:
    """Derive the proposer's settings. There is none if the user's own predictor answers and no proposer is named."""
    name, own_url = wanted.proposer_model or answering.model.model_name_or_path, answering.server.endpoint
    if not name or (answering.is_plugin and not (wanted.proposer_model or wanted.proposer_endpoint)):
        return None
    url = None if wanted.proposer_endpoint == LOCAL else wanted.proposer_endpoint or own_url
    if (name, url) == (answering.model.model_name_or_path, own_url):
        model, prompt = answering.model, answering.prompt
        options = {key: value for key, value in (answering.server.request_options or {}).items() if key not in _LIMITS}
    else:
        model, prompt, options = ModelSettings(name, dtype=answering.model.dtype), PromptSettings(), None
    # One host's key must not reach another.
    key_env = _OTHER_KEY if own_url and url != own_url else answering.server.api_key_env
    server = replace(
        answering.server,
        endpoint=url,
        api_key_env=wanted.proposer_api_key_env or key_env,
        request_options=wanted.proposer_request_options or options,
    )
    room = (_REMOTE_TOKENS if url else _LOCAL_TOKENS) + longest_text // _CHARACTERS_PER_TOKEN
    prompt = replace(prompt, eval_method="auto", drop_examples=False, max_new_tokens=wanted.proposer_max_tokens or room)
    settings = replace(answering, model=model, prompt=prompt, server=server, plugin=PluginSettings())
    check_predictor(settings)
    return settings


@dataclass(frozen=True)
class Models:
    """A search's two models, and their part of its record. Neither is loaded until it is asked."""

    answering: CheckedPredictor
    proposing: Answerer | None
    record: Record

    @classmethod
    def of(cls, settings: PredictorSettings, proposer: PredictorSettings | None, stored: Record) -> "Models":
        """Choose each model's predictor, in the precision that the search began in."""
        dtype = dtype_for(settings, stored.get(runs.SCORING_DTYPE))
        answering = CheckedPredictor.of(settings.in_dtype(dtype))
        record: Record = {**predictor_fingerprints(answering), runs.SCORING_DTYPE: dtype}
        if proposer is None:
            return cls(answering, None, record)
        if settings.is_local and proposer.is_local and proposer.model == settings.model:
            return cls(answering, _SameWeights(answering, proposer.prompt), record)
        own_dtype = dtype_for(proposer, stored.get(_PROPOSER_DTYPE))
        proposing = CheckedPredictor.of(proposer.in_dtype(own_dtype))
        record |= {PROPOSER: proposing.fingerprint(), _PROPOSER_DTYPE: own_dtype}
        return cls(answering, proposing, record)


@dataclass(frozen=True)
class _SameWeights:
    """The answering model with the proposer's limits, so that it is loaded once."""

    answering: CheckedPredictor
    prompt: PromptSettings

    def predict(self, episodes: Sequence[Episode], task_label: bool, /) -> Iterator[tuple[int, Prediction]]:
        from hf_taskdesc.models.encodings import encoding_for

        loaded = cast(LocalModel, self.answering.instance).loaded
        encoding = encoding_for(loaded.encoding.tokenizer, loaded.model.config, self.prompt)
        return replace(loaded, encoding=encoding).predict(episodes)


def as_episode_set(requests: Sequence[Request]) -> EpisodeSet:
    """Turn requests for the proposer into episodes, each with its prompt as one user message."""
    episodes = [
        Episode(task="proposal", query=each.prompt, user_messages=[each.prompt], **_READ_WHOLE) for each in requests
    ]
    keys = [("proposal", hashlib.sha256(each.prompt.encode()).hexdigest()[:16]) for each in requests]
    return EpisodeSet(episodes, keys, {})
