"""Predictions from a model in this process."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import torch

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from hf_taskdesc.encoding import reasoning
from hf_taskdesc.encoding.base import Encoding, Prompt
from hf_taskdesc.encoding.wording import MORE_ROOM, Role
from hf_taskdesc.evaluation import decoding, exactness, plain
from hf_taskdesc.evaluation.decoding import Tokens
from hf_taskdesc.evaluation.predictor import Prediction
from hf_taskdesc.evaluation.replies import answer_text, needs_more_room, parse_reply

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

    def logprobs(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Iterator[tuple[int, torch.Tensor]]:
        """Each prompt's index, and the log-probabilities of its candidates."""
        if not (self.knockout or exactness.has_known_cache(self.model)):
            for row, prompt in enumerate(prompts):
                yield row, plain.score(self.model, prompt.input_ids, prompt.candidates)
            return
        for rows, state in self._batches(episodes, prompts):
            scores = decoding.score(self.model, state, [prompts[row].candidates for row in rows])
            yield from zip(rows, scores, strict=True)

    def replies(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Iterator[tuple[int, Tokens]]:
        """Each prompt's index, and its greedy reply, as far as that is needed."""

        def is_done(row: int, tokens: Tokens) -> bool:
            if len(tokens) >= prompts[row].reply_length or self._has_ended(prompts[row], tokens):
                return True
            return self._is_enough(episodes[row], self._text(prompts[row], tokens))

        if self.knockout or (
            exactness.has_known_cache(self.model) and not exactness.alters_logits(self.model.generation_config)
        ):
            for rows, state in self._batches(episodes, prompts):
                yield from decoding.generate(self.model, rows, state, is_done).items()
            return
        for row, prompt in enumerate(prompts):
            yield (
                row,
                plain.generate(self.model, prompt.input_ids, prompt.reply_length, self._ends, partial(is_done, row)),
            )

    @torch.no_grad()
    def _predict(self, episodes: Sequence[Episode], rank: bool, task_label: bool) -> Iterator[tuple[int, Prediction]]:
        prompts = [self.encoding.prompt(episode, rank) for episode in episodes]
        labels = self._task_labels(episodes) if task_label else {}
        for row, prediction in (self._ranked if rank else self._generated)(episodes, prompts):
            task = labels.get(row, prediction.task)
            yield row, replace(prediction, task=task, dropped_examples=prompts[row].dropped_examples)

    def _ranks(self, episodes: Sequence[Episode]) -> bool:
        settings, closed = self.encoding.settings, all(episode["choices"] for episode in episodes)
        if settings.eval_method == "rank" and not closed:
            raise TaskDescError("eval_method: rank needs a closed set of answers, and these episodes have no choices.")
        return closed and settings.eval_method != "generate" and settings.reply == "answer"

    def _ranked(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Iterator[tuple[int, Prediction]]:
        for row, scores in self.logprobs(episodes, prompts):
            yield row, Prediction(episodes[row]["choices"][int(scores.argmax())])

    def _generated(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Iterator[tuple[int, Prediction]]:
        """A reply that our own limit has cut off is generated again, with more room."""
        settings, waiting = self.encoding.settings, dict(enumerate(prompts))
        while rows := list(waiting):
            for index, tokens in self.replies([episodes[row] for row in rows], list(waiting.values())):
                row = rows[index]
                prompt = waiting.pop(row)
                raw = self._text(prompt, tokens)
                # An encoding with no end tokens has replies of a fixed length.
                was_cut = bool(self._ends) and not self._has_ended(prompt, tokens)
                room = self._more_room(episodes[row], prompt, raw) if was_cut else None
                if room:
                    waiting[row] = replace(prompt, reply_length=room)
                else:
                    yield row, parse_reply(episodes[row], raw, settings.reply, was_cut)

    def _more_room(self, episode: Episode, prompt: Prompt, raw: str) -> int | None:
        settings, may_think = self.encoding.settings, self.encoding.may_think
        if settings.max_new_tokens or not needs_more_room(episode, raw, settings.reply, may_think):
            return None
        # Past the first, a reply that is not reasoning is almost surely a loop, and costly to wait for.
        rooms = MORE_ROOM if reasoning.final_part(raw) is None else MORE_ROOM[:1]
        possible = (min(room, self.encoding.max_length - len(prompt.input_ids)) for room in rooms)
        return next((room for room in possible if room > prompt.reply_length), None)

    def _task_labels(self, episodes: Sequence[Episode]) -> dict[int, str]:
        """Generated after the true answer, which is where training puts the label."""
        encoded = (self.encoding.encode(episode, task_label=True) for episode in episodes)
        prompts = [Prompt(whole.before(Role.LABEL), whole.roles.count(Role.LABEL)) for whole in encoded]
        asked = [{**episode, "answers": [episode["task"]], "scoring": "exact", "choices": []} for episode in episodes]
        replies = self.replies(asked, prompts)
        return {row: answer_text(asked[row], self._text(prompts[row], tokens))[0] for row, tokens in replies}

    def _batches(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Batches:
        """Prompts share passes and prefixes where that is exact, and are otherwise read one by one."""
        span = max(len(prompt.input_ids) for prompt in prompts) + max(prompt.reply_length for prompt in prompts)
        may_pad = exactness.has_known_cache(self.model) and span <= exactness.window_of(self.model.config)
        if may_pad and not self.knockout:
            yield from decoding.read_prompts(self.model, [prompt.input_ids for prompt in prompts], self.batch_size)
            return
        size = self.batch_size if may_pad else 1
        for start in range(0, len(prompts), size):
            rows = list(range(start, min(start + size, len(prompts))))
            visible = [self._visible(episodes[row], prompts[row]) for row in rows] if self.knockout else None
            yield rows, decoding.read(self.model, None, [prompts[row].input_ids for row in rows], visible=visible)

    def _visible(self, episode: Episode, prompt: Prompt) -> list[int]:
        hidden = {at for at, role in enumerate(self.encoding.encode(episode).roles) if role == Role.DESCRIPTION}
        return [int(at not in hidden) for at in range(len(prompt.input_ids))]

    @cached_property
    def _ends(self) -> set[int]:
        return self.encoding.end_tokens(self.model.generation_config)

    def _text(self, prompt: Prompt, tokens: Tokens) -> str:
        return prompt.reply_start + self.encoding.decode(tokens[:-1] if tokens[-1] in self._ends else tokens)

    def _has_ended(self, prompt: Prompt, tokens: Tokens) -> bool:
        if tokens[-1] in self._ends:
            return True
        # gpt-oss ends its reasoning with the token that also ends a turn.
        return tokens[-1] == self.encoding.turn_end and reasoning.final_part(self._text(prompt, tokens)) is not None

    def _is_enough(self, episode: Episode, raw: str) -> bool:
        """Whether the rest of a reply cannot matter."""
        if self.encoding.settings.reply != "answer" or not answer_text(episode, raw)[1]:
            return False
        return not (self.encoding.may_think and needs_more_room(episode, raw, "answer", may_think=True))
