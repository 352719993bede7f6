"""Generate the first tokens of a model's replies, which are all that the anchor and the listening check read."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import torch

from data_builders.episodes import Episode
from data_builders.user_files.left_out import Unusable
from hf_taskdesc.predictors.decoding import Tokens
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.prompts.encoding import Prompt
from hf_taskdesc.scoring.replies import WHOLE
from hf_taskdesc.scoring.scorers import CheckedScorer

_SHORT, _SHORT_AT_ONCE = 128, 8  # so many prompts of so few tokens take less memory than the user's own batches may


@torch.no_grad()
def openings(
    predictor: LocalPredictor, episodes: Sequence[Episode], length: int
) -> Iterator[tuple[int, Tokens, Tokens]]:
    """Yield each episode's index, its prompt, and up to `length` tokens of the greedy reply, in any order.

    An episode that does not fit the model or its template is passed over.
    """
    reader, encoding, asked = replace(CheckedScorer.named("contains"), reads=WHOLE), predictor.encoding, {}
    for row, episode in enumerate(episodes):
        # The prompt for ranking closes any reasoning, which would take up all of these tokens.
        episode = replace(episode, choices=["?"], scoring=reader.name, scorer=reader)
        with suppress(Unusable):
            prompt = Prompt(encoding.prompt(episode, candidates=True).input_ids, length)
            if len(prompt) <= encoding.max_length:
                asked[row] = episode, prompt
    for size, is_short in ((max(predictor.batch_size, _SHORT_AT_ONCE), True), (predictor.batch_size, False)):
        if rows := [row for row, (_, prompt) in asked.items() if (len(prompt) <= _SHORT) == is_short]:
            fitting, prompts = zip(*(asked[row] for row in rows), strict=True)
            for index, reply in replace(predictor, batch_size=size).replies(fitting, prompts):
                yield rows[index], prompts[index].input_ids, reply.tokens
