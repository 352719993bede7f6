"""Predictions from a model in this process."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from data_builders.episodes import Episode
from hf_taskdesc.encoding.base import Encoding, Role
from hf_taskdesc.evaluation import decoding
from hf_taskdesc.evaluation.predictor import Prediction


@dataclass(frozen=True)
class LocalPredictor:
    model: Any
    encoding: Encoding
    batch_size: int

    @torch.no_grad()
    def predict(
        self, episodes: Sequence[Episode], task_label: bool, advance: Callable[[int], object]
    ) -> list[Prediction]:
        self.model.eval()
        prompts = self.encoding.prompts(episodes, candidates=True)
        found: dict[int, Prediction] = {}
        for rows, state in decoding.read_prompts(self.model, [prompt.input_ids for prompt in prompts], self.batch_size):
            best = decoding.score(self.model, state, [prompts[row].candidates for row in rows]).argmax(dim=1)
            found |= {row: Prediction(episodes[row]["choices"][i]) for row, i in zip(rows, best.tolist(), strict=True)}
            advance(len(rows))
        labels = self._task_labels(episodes) if task_label else {}
        return [replace(found[row], task=labels.get(row)) for row in range(len(episodes))]

    def _task_labels(self, episodes: Sequence[Episode]) -> dict[int, str]:
        """Generated after the true answer, which is where training puts the label."""
        prompts = [self.encoding.encode(episode, task_label=True).before(Role.LABEL) for episode in episodes]
        labels: dict[int, str] = {}
        for rows, state in decoding.read_prompts(self.model, prompts, self.batch_size):
            replies = decoding.generate(self.model, state, self.encoding.label_length, lambda _: False)
            labels |= {row: self.encoding.decode(reply) for row, reply in zip(rows, replies, strict=True)}
        return labels
