"""Get predictions from a model that is in memory."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from weakref import WeakKeyDictionary

import torch
from transformers import PreTrainedModel

from data_builders import reasoning
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.messages import TOOL_CALL
from data_builders.wording import Role
from hf_taskdesc.predictors import decoding, exactness, plain
from hf_taskdesc.predictors.decoding import Generated, Tokens
from hf_taskdesc.prompts.encoding import Encoding, Prompt
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.scoring.replies import HIGHER_LIMITS, answer_text, needs_more_tokens, parse_reply
from hf_taskdesc.scoring.scorers import score_of

Predictions = Iterator[tuple[int, Prediction]]  # each with its episode's index

_Likelihood = tuple[float | None, int | None]  # the right answer's log-probability, and its number of tokens

_CHUNK = 1024  # prompts held at once
_IS_EXACT = WeakKeyDictionary[PreTrainedModel, bool]()


@dataclass(frozen=True)
class LocalPredictor:
    """A predictor that ranks an episode's choices, or generates its reply greedily."""

    model: PreTrainedModel
    encoding: Encoding
    batch_size: int
    knockout: bool = False  # nothing attends to the description
    with_logprobs: bool = True  # of the right answer, where a reply is generated. Ranking has them anyway.

    @cached_property
    def is_exact(self) -> bool:
        """Whether the model takes the fast path. It is tried once, however often it is evaluated while it trains."""
        if not exactness.has_known_cache(self.model):
            return False
        if self.model not in _IS_EXACT:
            _IS_EXACT[self.model] = decoding.agrees_with_model(self.model)
        return _IS_EXACT[self.model]

    def predict(self, episodes: Sequence[Episode], task_label: bool = False) -> Predictions:
        """Yield each episode's index and prediction as soon as it is known, and so in any order."""
        rank = self._ranks(episodes)
        for start in range(0, len(episodes), _CHUNK):
            for row, prediction in self._predict(episodes[start : start + _CHUNK], rank, task_label):
                yield start + row, prediction

    def check(self, episodes: Sequence[Episode]) -> None:
        """Refuse episodes that could not be asked, without asking any."""
        self.encoding.prompts(episodes, self._ranks(episodes))

    def scores(self, episodes: Sequence[Episode]) -> list[float]:
        """Return each prediction's score, in any order, for a quick measure that is not stored."""
        predictions = replace(self, with_logprobs=False).predict(episodes)
        return [score.value for row, each in predictions if (score := score_of(episodes[row], each))]

    def logprobs(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Iterator[tuple[int, torch.Tensor]]:
        """Yield each prompt's index, and the log-probabilities of its candidates."""
        if not (self.knockout or self.is_exact):
            for row, prompt in enumerate(prompts):
                yield row, plain.score(self.model, prompt.input_ids, prompt.candidates)
            return
        for rows, state in self._batches(episodes, prompts):
            scores = decoding.score(self.model, state, [prompts[row].candidates for row in rows])
            yield from zip(rows, scores, strict=True)

    def replies(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Iterator[tuple[int, Generated]]:
        """Yield each prompt's index and its greedy reply, which stops once the rest cannot matter."""

        def is_done(row: int, tokens: Tokens) -> bool:
            if len(tokens) >= prompts[row].reply_length or self._has_ended(prompts[row], tokens):
                return True
            return self._is_enough(episodes[row], self._text(prompts[row], tokens))

        if not (self.knockout or self.is_exact):
            for row, prompt in enumerate(prompts):
                limit, stop = prompt.reply_length, partial(is_done, row)
                yield row, Generated(plain.generate(self.model, prompt.input_ids, limit, self._ends, stop))
            return
        drafts = self._drafts(prompts)
        size = self.batch_size if self._may_pad(prompts) else None
        batches, limit = self._batches(episodes, prompts, drafts), max(prompt.reply_length for prompt in prompts)
        yield from decoding.generate(self.model, batches, is_done, drafts, size, limit)

    @torch.no_grad()
    def _predict(self, episodes: Sequence[Episode], rank: bool, task_label: bool) -> Predictions:
        prompts = self.encoding.prompts(episodes, rank)
        labels = self._task_labels(episodes) if task_label else {}
        for row, prediction in (self._ranked if rank else self._generated)(episodes, prompts):
            prompt, task = prompts[row], labels.get(row, prediction.task)
            dropped, length = prompt.dropped_examples, len(prompt.input_ids)
            yield row, replace(prediction, task=task, dropped_examples=dropped, prompt_tokens=length)

    def _ranks(self, episodes: Sequence[Episode]) -> bool:
        settings, closed = self.encoding.settings, all(episode.choices for episode in episodes)
        if settings.eval_method == "rank" and not closed:
            raise TaskDescError("eval_method: rank needs a closed set of answers, and these episodes have no choices.")
        return closed and settings.eval_method != "generate" and settings.reply == "answer"

    def _ranked(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Predictions:
        for row, scores in self.logprobs(episodes, prompts):
            choices, answers, logprobs = episodes[row].choices, episodes[row].answers, scores.tolist()
            right = next((choices.index(answer) for answer in answers if answer in choices), None)
            likeliest = choices[logprobs.index(max(logprobs))]
            logprob, size = (None, None) if right is None else (logprobs[right], len(prompts[row].candidates[right]))
            prediction = Prediction(likeliest, answer_logprob=logprob, choice_logprobs=logprobs, completion_tokens=0)
            yield row, replace(prediction, answer_tokens=size)

    def _generated(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> Predictions:
        """Generate predictions. A reply that our own token limit has cut off is generated again with a higher one."""
        logprobs, waiting = self._undrafted_logprobs(episodes, prompts), dict(enumerate(prompts))
        while rows := list(waiting):
            for index, (tokens, logprob) in self.replies([episodes[row] for row in rows], list(waiting.values())):
                row = rows[index]
                prompt = waiting.pop(row)
                logprob, size = logprobs.setdefault(row, (logprob, None if logprob is None else len(prompt.answer)))
                raw = self._text(prompt, tokens)
                # An encoding with no end tokens has replies of a fixed length.
                was_cut = bool(self._ends) and not self._has_ended(prompt, tokens)
                room = self._higher_limit(episodes[row], prompt, raw) if was_cut else None
                if room:
                    waiting[row] = replace(prompt, reply_length=room, answer=[])
                else:
                    at_limit = was_cut and len(tokens) >= prompt.reply_length
                    prediction = parse_reply(episodes[row], raw, was_cut)
                    if episodes[row].scoring == TOOL_CALL and self.encoding.writes_calls(episodes[row], raw):
                        # The scorer reads JSON, and some templates write a call as Python or with tags.
                        prediction = replace(prediction, answer=episodes[row].answers[0], status="ok")
                    prediction = replace(prediction, ended_at_limit=at_limit, stopped_early=was_cut and not at_limit)
                    yield (
                        row,
                        replace(prediction, answer_logprob=logprob, answer_tokens=size, completion_tokens=len(tokens)),
                    )

    def _drafts(self, prompts: Sequence[Prompt]) -> list[Tokens]:
        """Return the right answers, to read in the same pass as their prompts, or empty ones where that is inexact."""
        if not (self._wants_logprobs and self._may_pad(prompts)):
            return [[] for _ in prompts]
        limit = self.encoding.max_length
        return [each.answer if len(each.input_ids) + len(each.answer) <= limit else [] for each in prompts]

    def _undrafted_logprobs(self, episodes: Sequence[Episode], prompts: Sequence[Prompt]) -> dict[int, _Likelihood]:
        """Return the log-probabilities of the right answers that have no draft, each ranked as the only choice."""
        if not self._wants_logprobs:
            return {}
        asked = {}
        for row, draft in enumerate(self._drafts(prompts)):
            if draft or episodes[row].worked:
                continue
            shown = episodes[row].with_shots(len(episodes[row].examples) - prompts[row].dropped_examples)
            with suppress(TaskDescError):  # the answer may not fit, where a shorter reply does
                prompt = self.encoding.prompt(replace(shown, choices=shown.answers[:1]), candidates=True)
                if not prompt.dropped_examples:
                    asked[row] = prompt
        rows = list(asked)
        found = self.logprobs([episodes[row] for row in rows], list(asked.values())) if rows else ()
        return {rows[index]: (float(scores[0]), len(asked[rows[index]].candidates[0])) for index, scores in found}

    def _higher_limit(self, episode: Episode, prompt: Prompt, raw: str) -> int | None:
        if self.encoding.settings.max_new_tokens or not needs_more_tokens(episode, raw, self.encoding.may_think):
            return None
        # Past the first, a reply that is not reasoning is almost surely a loop, and costly to wait for.
        rooms = HIGHER_LIMITS if reasoning.final_part(raw) is None else HIGHER_LIMITS[:1]
        possible = (min(room, self.encoding.max_length - len(prompt.input_ids)) for room in rooms)
        return next((room for room in possible if room > prompt.reply_length), None)

    def _task_labels(self, episodes: Sequence[Episode]) -> dict[int, str]:
        """Generate each task label after the true answer, which is where training puts it."""
        encoded = (self.encoding.encode(episode, task_label=True) for episode in episodes)
        prompts = [Prompt(whole.before(Role.LABEL), whole.roles.count(Role.LABEL)) for whole in encoded]
        asked = [replace(each, answers=[each.task], scoring="exact", scorer=None, choices=()) for each in episodes]
        replies = self.replies(asked, prompts)
        return {row: answer_text(asked[row], self._text(prompts[row], reply.tokens))[0] for row, reply in replies}

    def _batches(
        self, episodes: Sequence[Episode], prompts: Sequence[Prompt], drafts: Sequence[Tokens] = ()
    ) -> Iterator[tuple[list[int], decoding.State]]:
        """Prompts share passes and prefixes where that is exact, and are otherwise read one by one."""
        may_pad, may_pack = self._may_pad(prompts), decoding.may_pack(self.model)
        scored = [max(map(len, prompt.candidates), default=0) for prompt in prompts] if not drafts else []
        longest = max([*scored, *map(len, drafts)])
        if may_pad and not self.knockout:
            room = max(longest, *(prompt.reply_length for prompt in prompts)) if may_pack else math.inf
            tokens = [prompt.input_ids for prompt in prompts]
            yield from decoding.read_prompts(self.model, tokens, self.batch_size, drafts, room, scored)
            return
        size = min(self.batch_size, decoding.rows_that_fit(self.model, longest)) if may_pad else 1
        for start in range(0, len(prompts), size):
            rows = list(range(start, min(start + size, len(prompts))))
            visible = [self._visible(episodes[row], prompts[row]) for row in rows] if self.knockout else None
            yield rows, decoding.read(self.model, None, [prompts[row].input_ids for row in rows], visible=visible)

    def _may_pad(self, prompts: Sequence[Prompt]) -> bool:
        span = max(len(prompt.input_ids) for prompt in prompts)
        span += max(len(prompt.answer) + prompt.reply_length for prompt in prompts)
        return self.is_exact and span <= exactness.window_of(self.model.config)

    def _visible(self, episode: Episode, prompt: Prompt) -> list[int]:
        hidden = {at for at, role in enumerate(self.encoding.encode(episode).roles) if role == Role.DESCRIPTION}
        return [int(at not in hidden) for at in range(len(prompt.input_ids))]

    @property
    def _wants_logprobs(self) -> bool:
        return self.with_logprobs and not self.knockout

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
        """Return whether the rest of a reply cannot matter."""
        if episode.worked or not answer_text(episode, raw)[1]:
            return False
        return not (self.encoding.may_think and needs_more_tokens(episode, raw, may_think=True))
