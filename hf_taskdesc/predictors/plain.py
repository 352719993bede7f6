"""Generate and score candidates with any causal model: one prompt at a time, with no padding and no shared cache."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

import torch
from transformers import PreTrainedModel, StoppingCriteriaList

from hf_taskdesc.models.pretrained import takes_logits_to_keep
from hf_taskdesc.predictors.decoding import Tokens, check_finite

# What a generation config can do to greedy decoding, each with the value that does nothing. A repetition penalty, for
# one, would lower every label that a description names.
_PLAINLY_GREEDY = {
    **dict.fromkeys(("repetition_penalty", "encoder_repetition_penalty", "guidance_scale"), 1.0),
    **dict.fromkeys(("no_repeat_ngram_size", "encoder_no_repeat_ngram_size", "min_length"), 0),
    **dict.fromkeys(("min_new_tokens", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias")),
    **dict.fromkeys(("forced_bos_token_id", "forced_eos_token_id", "exponential_decay_length_penalty")),
    "do_sample": False,
    "num_beams": 1,
}


def generate(
    model: PreTrainedModel, prompt: Tokens, limit: int, ends: Collection[int], is_done: Callable[[Tokens], bool]
) -> Tokens:
    """Generate a greedy reply with the model's own `generate`, until `is_done(reply)`."""

    def stop(input_ids: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        return torch.tensor([is_done(input_ids[0, len(prompt) :].tolist())], device=input_ids.device)

    def checked(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        check_finite(scores)
        return scores

    input_ids = torch.tensor([prompt], device=model.device)
    output = model.generate(
        input_ids=input_ids,
        attention_mask=torch.ones_like(input_ids),
        max_new_tokens=limit,
        max_length=None,
        eos_token_id=sorted(ends) or None,
        pad_token_id=min(ends, default=None),
        stopping_criteria=StoppingCriteriaList([stop]),
        logits_processor=[checked],
        return_dict_in_generate=True,
        **_PLAINLY_GREEDY,
    )
    return output.sequences[0, len(prompt) :].tolist()


def score(model: PreTrainedModel, prompt: Tokens, candidates: Sequence[Tokens]) -> torch.Tensor:
    """Return each candidate's log-probability. Those that differ in their last token alone share a pass."""
    sharing = defaultdict(list)
    for index, candidate in enumerate(candidates):
        sharing[tuple(candidate[:-1])].append(index)
    totals = torch.empty(len(candidates))
    for start, members in sharing.items():
        length = len(start) + 1
        options = {"logits_to_keep": length} if takes_logits_to_keep(model) else {}
        input_ids = torch.tensor([[*prompt, *start]], device=model.device)
        logits = model(input_ids=input_ids, use_cache=False, **options).logits[0, -length:]
        check_finite(logits)
        logprobs = logits.float().log_softmax(dim=-1).cpu()
        for index in members:
            totals[index] = logprobs[range(length), candidates[index]].sum()
    return totals
