"""Predictions from a model in this process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from hf_taskdesc.encoding.base import Encoding, Prompt
from hf_taskdesc.encoding.wording import Role, is_one_line
from hf_taskdesc.evaluation import decoding
from hf_taskdesc.evaluation.predictor import Prediction
from hf_taskdesc.evaluation.replies import first_turn, parse_reply

Batches = Iterator[tuple[list[int], decoding.State]]
_CHUNK = 1024  # prompts held at once


@dataclass(frozen=True)
class LocalPredictor:
    model: Any
    encoding: Encoding
    batch_size: int
    knockout: bool = False  # nothing attends to the description

    def predict(self, episodes: Sequence[Episode], task_label: bool = False) -> Iterator[tuple[int, Prediction]]:
        rank = self._ranks(episodes)
        for start in range(0, len(episodes), _CHUNK):
            for row, prediction in self._predict(episodes[start : start + _CHUNK], rank, task_label):
                yield start + row, prediction

    @torch.no_grad()
    def _predict(self, episodes: Sequence[Episode], rank: bool, task_label: bool) -> Iterator[tuple[int, Prediction]]:
        reply = self.encoding.settings.reply
        prompts = [self.encoding.prompt(episode, rank) for episode in episodes]
        labels = self._task_labels(episodes) if task_label else {}
        batches = self._knocked_out(episodes, prompts) if self.knockout else self._batches(prompts)
        if rank:
            found = ((row, Prediction(episodes[row]["choices"][best])) for row, best in self._rank(prompts, batches))
        else:
            replies = self._generate(prompts, batches, [is_one_line(episode, reply) for episode in episodes])
            found = ((row, parse_reply(episodes[row], text, reply)) for row, text in replies)
        for row, prediction in found:
            task = labels.get(row, prediction.task)
            yield row, replace(prediction, task=task, dropped_examples=prompts[row].dropped_examples)

    def _ranks(self, episodes: Sequence[Episode]) -> bool:
        settings, closed = self.encoding.settings, all(episode["choices"] for episode in episodes)
        if settings.eval_method == "rank" and not closed:
            raise TaskDescError("eval_method: rank needs a closed set of answers, and these episodes have no choices.")
        return closed and settings.eval_method != "generate" and settings.reply == "answer"

    def _batches(self, prompts: Sequence[Prompt]) -> Batches:
        return decoding.read_prompts(self.model, [prompt.input_ids for prompt in prompts], self.batch_size)

    def _knocked_out(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Batches:
        for start in range(0, len(prompts), self.batch_size):
            rows, visible = list(range(start, min(start + self.batch_size, len(prompts)))), []
            for row in rows:
                hidden = {
                    at for at, role in enumerate(self.encoding.encode(episodes[row]).roles) if role == Role.DESCRIPTION
                }
                visible.append([int(at not in hidden) for at in range(len(prompts[row].input_ids))])
            yield rows, decoding.read(self.model, None, [prompts[row].input_ids for row in rows], visible=visible)

    def _rank(self, prompts: Sequence[Prompt], batches: Batches) -> Iterator[tuple[int, int]]:
        for rows, state in batches:
            scores = decoding.score(self.model, state, [prompts[row].candidates for row in rows])
            yield from zip(rows, scores.argmax(dim=1).tolist(), strict=True)

    def _generate(
        self, prompts: Sequence[Prompt], batches: Batches, one_line: Sequence[bool]
    ) -> Iterator[tuple[int, str]]:
        def is_done(row: int, tokens: list[int]) -> bool:
            return len(tokens) >= prompts[row].reply_length or self.encoding.is_complete(tokens, one_line[row])

        for rows, state in batches:
            for row, tokens in decoding.generate(self.model, rows, state, is_done).items():
                yield row, self.encoding.decode(tokens)

    def _task_labels(self, episodes: Sequence[Episode]) -> dict[int, str]:
        """Generated after the true answer, which is where training puts the label."""
        encoded = (self.encoding.encode(episode, task_label=True) for episode in episodes)
        prompts = [Prompt(whole.before(Role.LABEL), whole.roles.count(Role.LABEL)) for whole in encoded]
        replies = self._generate(prompts, self._batches(prompts), [True] * len(prompts))
        return {row: first_turn(text, True) for row, text in replies}
