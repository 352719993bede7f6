"""The precision that a folder's work began in. It goes on in that on any machine, so that no result is a mixture."""

from typing import TYPE_CHECKING

from data_builders.store.records import Record
from hf_taskdesc.config.settings import ModelSettings, Values
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.models.fingerprint import has_local_model
from hf_taskdesc.runs import MIXED_PRECISION, SCORING_DTYPE

if TYPE_CHECKING:
    import torch


def of_new_run(values: Values) -> Record:
    """The parts of a run's record that say what this machine would choose."""
    import torch

    from hf_taskdesc.training.config import mixed_precision_here

    device = torch.device("cpu") if values["use_cpu"] else None
    return {MIXED_PRECISION: mixed_precision_here(values), SCORING_DTYPE: of_scoring(values, None, device)}


def of_scoring(values: Values, stored: Record | None, device: "torch.device | None" = None) -> str | None:
    """The type of the weights that answer. None where they are not ours to load."""
    if not (has_local_model(values) or values.get("do_train")):
        return None
    if values["dtype"] != "auto":
        return values["dtype"]
    if stored and stored.get(SCORING_DTYPE):
        return stored[SCORING_DTYPE]

    # Only here, since an endpoint's audit and a finished one never import torch.
    from hf_taskdesc.models.precision import default_device, scoring_dtype
    from hf_taskdesc.models.pretrained import locate

    width = locate(group_of(ModelSettings, values)).width if has_local_model(values) else values["n_embd"]
    return scoring_dtype(device or default_device(), width)


def pinned(values: Values, dtype: str | None) -> Values:
    """The settings for a predictor that is to use this type."""
    return {**values, "dtype": dtype} if dtype else values
