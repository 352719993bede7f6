"""Scoring in bfloat16 against float32: the time, and how often an answer changes.

python benchmarks/precision.py [--task audit|cofe] [--model NAME] [--queries N] [--source DIR]
"""

import statistics

import torch
from common import arguments, hardware
from scoring import audit_episodes, cofe_episodes, timed

from hf_taskdesc.models.loading import model_to_score
from hf_taskdesc.models.precision import has_native_bf16
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.scoring.scorers import score_of
from hf_taskdesc.settings.parts import AuditSettings, ModelSettings, PromptSettings


def predictions_in(dtype, name, episodes):
    settings = ModelSettings(model_name_or_path=name, dtype=dtype)
    model, encoding = model_to_score(settings, PromptSettings(eval_method="generate"), "cpu")
    predictor = LocalPredictor(model, encoding, AuditSettings.per_device_eval_batch_size)
    list(predictor.predict(episodes[:1]))
    found, seconds = timed(lambda: [prediction for _, prediction in sorted(predictor.predict(episodes))])
    scores = [score.value for score in map(score_of, episodes, found) if score]
    print(f"{dtype}: {seconds:.1f} s, accuracy {statistics.mean(scores):.3f}", flush=True)
    return found


if __name__ == "__main__":
    options, _ = arguments(__doc__, task="audit", model="HuggingFaceTB/SmolLM2-135M-Instruct", queries=100, source="")
    episodes = {"audit": audit_episodes, "cofe": cofe_episodes}[options.task](options)
    kind = "native" if has_native_bf16(torch.device("cpu")) else "emulated"
    print(f"{hardware()}\n{options.model}, {len(episodes)} prompts. bfloat16 is {kind}.")
    pairs = list(zip(*(predictions_in(each, options.model, episodes) for each in ("float32", "bfloat16")), strict=True))
    shifts = [abs(full.answer_logprob - half.answer_logprob) for full, half in pairs]
    print(
        f"{sum(full.answer != half.answer for full, half in pairs)} answers change. The right answer's log-probability "
        f"moves by {statistics.mean(shifts):.3f} nats on average, and by {max(shifts):.3f} at most."
    )
