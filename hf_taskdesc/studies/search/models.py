"""A search's two models, and what `run.json` records of them."""

from collections.abc import Mapping
from dataclasses import dataclass

from data_builders.store.records import Record
from data_builders.user_files.templates import Description
from hf_taskdesc import runs
from hf_taskdesc.config.settings import Values
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.studies import inputs, outputs, precision
from hf_taskdesc.studies.evaluate import Answerer
from hf_taskdesc.studies.search.proposer import SameWeights, proposer_values, shares_weights

_PROPOSER_DTYPE = "proposer_dtype"


def names_of(values: Values) -> tuple[str, str | None]:
    """What the results call the model that answers, and any proposer."""
    proposer = proposer_values(values, 0)
    return outputs.required_model_name(values), proposer["model_name_or_path"] if proposer else None


@dataclass(frozen=True)
class Models:
    """Neither is loaded until it is asked."""

    answering: CheckedPredictor
    proposing: Answerer | None
    record: Record

    @classmethod
    def of(cls, values: Values, described: Mapping[str, Description], stored: Record | None) -> "Models":
        """Each in the precision that the folder's search began in."""
        dtype = precision.of_scoring(values, stored)
        answering = CheckedPredictor.of(precision.pinned(values, dtype))
        record: Record = {**inputs.of_predictor(answering), runs.SCORING_DTYPE: dtype}
        own = proposer_values(values, max((len(str(each)) for each in described.values()), default=0))
        if own is None:
            return cls(answering, None, record)
        if shares_weights(own, values):
            return cls(answering, SameWeights(answering, own), record)
        own_dtype = precision.of_scoring(own, stored and {runs.SCORING_DTYPE: stored.get(_PROPOSER_DTYPE)})
        proposing = CheckedPredictor.of(precision.pinned(own, own_dtype))
        return cls(
            answering, proposing, record | {inputs.PROPOSER: proposing.fingerprint(), _PROPOSER_DTYPE: own_dtype}
        )
