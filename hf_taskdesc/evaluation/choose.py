"""Which predictor some settings describe. Each is imported only if used: an endpoint needs no torch."""

from typing import Any

from hf_taskdesc.evaluation.predictor import Predictor
from hf_taskdesc.settings import EndpointSettings, ModelSettings, PromptSettings


def predictor_for(
    model: ModelSettings,
    prompt: PromptSettings,
    endpoint: EndpointSettings,
    batch_size: int,
    device: Any = None,
    data: Any = None,
) -> Predictor:
    if endpoint.endpoint:
        from hf_taskdesc.evaluation.endpoint import EndpointPredictor

        return EndpointPredictor(str(model.model_name_or_path), prompt, endpoint)

    import torch

    from hf_taskdesc.evaluation.local import LocalPredictor
    from hf_taskdesc.models.loading import model_to_score

    device = device or torch.accelerator.current_accelerator(check_available=True) or "cpu"
    return LocalPredictor(*model_to_score(model, prompt, device, data), batch_size)
