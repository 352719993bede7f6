"""The precision that a folder's work began in. It goes on in that on any machine, so that no result is a mixture."""

from typing import TYPE_CHECKING

from hf_taskdesc.config.settings import ModelSettings, Values
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.models.fingerprint import has_local_model
from hf_taskdesc.runs import EARLIER_CPU_PRECISION, MIXED_PRECISION, SCORING_DTYPE, Record

if TYPE_CHECKING:
    import torch


def of_training(stored: Record | None) -> str | None:
    """`bf16`, `fp16`, `no`, or `unknown` for an earlier release's run. None if the run is new."""
    return (stored.get(MIXED_PRECISION) or "unknown") if stored else None


def of_scoring(values: Values, stored: Record | None, device: "torch.device | None" = None) -> str | None:
    """The type of the weights that answer. None where they are not ours to load, or where it is not known."""
    if not (has_local_model(values) or values.get("do_train")):
        return None
    if values["dtype"] != "auto":
        return values["dtype"]
    if stored and stored.get(SCORING_DTYPE):
        return stored[SCORING_DTYPE]

    # Only here, since an endpoint's audit and a finished one never import torch.
    from hf_taskdesc.models.precision import default_device, scoring_dtype
    from hf_taskdesc.models.pretrained import locate

    device = device or default_device()
    if stored:
        return EARLIER_CPU_PRECISION[SCORING_DTYPE] if device.type == "cpu" else None
    width = locate(group_of(ModelSettings, values)).width if has_local_model(values) else values["n_embd"]
    return scoring_dtype(device, width)


def pinned(values: Values, dtype: str | None) -> Values:
    """The settings for a predictor that is to use this type."""
    return {**values, "dtype": dtype} if dtype else values
