"""The model that writes descriptions: its settings, and asking it."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, cast

from data_builders.episodes import Episode
from data_builders.plugins import is_plugin_name
from hf_taskdesc.config.settings import ModelSettings, PromptSettings, Values
from hf_taskdesc.config.validation import check_predictor, group_of, values_for
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.predictors.local_model import LocalModel
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.studies.evaluate import Cell
from hf_taskdesc.studies.search.proposals import Request

LOCAL = "local"  # as `proposer_endpoint`
_OTHER_KEY = "PROPOSER_API_KEY"
_LIMITS = ("max_tokens", "max_completion_tokens", "stop", "response_format")  # these are meant for answers
# Tokens. Only room that is used is paid for at an endpoint, while a small local model fills whatever it gets.
_REMOTE_ROOM, _LOCAL_ROOM = 2048, 64
_CHARACTERS_PER_TOKEN = 3
# A reply is ended at "Input:" unless its answer has the like, and `contains` reads all of the rest.
_READ_WHOLE: dict[str, Any] = {"answers": ["-\nInput: -"], "scoring": "contains"}


def proposer_values(values: Values, longest_text: int) -> dict[str, Any] | None:
    """The settings of its predictor. None where the user's own predictor answers, and no proposer is named."""
    name = values["proposer_model"] or values["model_name_or_path"]
    if not name or (
        is_plugin_name(values["predictor"]) and not (values["proposer_model"] or values["proposer_endpoint"])
    ):
        return None
    endpoint = None if values["proposer_endpoint"] == LOCAL else values["proposer_endpoint"] or values["endpoint"]
    own = {**values, "model_name_or_path": name, "endpoint": endpoint, "predictor": None, "predictor_options": None}
    if (name, endpoint) == (values["model_name_or_path"], values["endpoint"]):
        own["request_options"] = {k: v for k, v in (values["request_options"] or {}).items() if k not in _LIMITS}
    else:
        defaults = values_for([ModelSettings, PromptSettings], {"model_name_or_path": name, "dtype": values["dtype"]})
        own |= defaults | {"request_options": None}
    if values["endpoint"] and endpoint != values["endpoint"]:
        own["api_key_env"] = _OTHER_KEY  # one host's key must not reach another
    room = (_REMOTE_ROOM if endpoint else _LOCAL_ROOM) + longest_text // _CHARACTERS_PER_TOKEN
    own |= {"eval_method": "auto", "drop_examples": False, "max_new_tokens": values["proposer_max_tokens"] or room}
    own["api_key_env"] = values["proposer_api_key_env"] or own["api_key_env"]
    own["request_options"] = values["proposer_request_options"] or own["request_options"]
    check_predictor(own)
    return own


def shares_weights(proposer: Values, values: Values) -> bool:
    """Whether it is the very model that answers, in this process."""
    is_local = not (proposer["endpoint"] or values["endpoint"] or is_plugin_name(values["predictor"]))
    return is_local and all(proposer[field.name] == values[field.name] for field in fields(ModelSettings))


@dataclass(frozen=True)
class SameWeights:
    """The answering model with the proposer's limits, so that it is loaded once."""

    answering: CheckedPredictor
    values: Values

    def predict(self, episodes: Sequence[Episode], task_label: bool, /) -> Iterator[tuple[int, Prediction]]:
        from hf_taskdesc.models.encodings import encoding_for

        loaded = cast(LocalModel, self.answering.instance).loaded
        encoding = encoding_for(loaded.encoding.tokenizer, loaded.model.config, group_of(PromptSettings, self.values))
        return replace(loaded, encoding=encoding).predict(episodes)


def cell_of(requests: Sequence[Request]) -> Cell:
    """Each prompt as one user message."""
    episodes = [
        Episode(task="proposal", query=each.prompt, user_messages=[each.prompt], **_READ_WHOLE) for each in requests
    ]
    keys = [("proposal", hashlib.sha256(each.prompt.encode()).hexdigest()[:16]) for each in requests]
    return Cell(episodes, keys, {})
