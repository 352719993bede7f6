"""Get predictions from an OpenAI-compatible endpoint, with concurrent requests and enough tokens for each reply."""

import hashlib
import json
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, NamedTuple

from data_builders import wording
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.messages import with_arguments_as_text, with_call_ids
from data_builders.store.records import read_json, write_json
from hf_taskdesc.predictors.client import Client, Completion, Failed, Rejected, Withheld
from hf_taskdesc.predictors.predictor import Predictor
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.scoring.replies import HIGHER_LIMITS, needs_more_tokens, parse_reply, reply_length
from hf_taskdesc.settings.predictor_parts import PredictorSettings

# The context's length, in a server's refusal.
_CONTEXT = re.compile(r"(?:context|maximum|at most|<=|max_model_len|max_total_tokens)\D{0,40}(\d{2,7})")


class _Answered(NamedTuple):
    """A completion, and the requests that it took."""

    completion: Completion
    calls: int = 0  # none for one from the cache
    discarded_tokens: int = 0


class EndpointPredictor(Predictor):
    """The built-in predictor for the model that `endpoint` serves as `model_name_or_path`."""

    def __init__(
        self, model_name_or_path: str, settings: PredictorSettings, count_calls: Callable[[int], None] = lambda _: None
    ) -> None:
        self.model = model_name_or_path
        self.prompt, self.settings = settings.prompt, settings.server
        self._client = Client(self.settings, count_calls)
        self._options = self.settings.request_options or {}
        self._is_chat = self.prompt.prompt_format in ("auto", "chat")
        self._lowest_limit = 0  # for a model that reasons first, the low limit would only waste a call
        self._undescribed_tokens: dict[int, int] = {}  # by the hash of a prompt's examples and query

    def predict(self, episodes: Sequence[Episode]) -> Iterator[tuple[int, Prediction]]:
        askers = defaultdict(list)  # the same request is paid for once
        for row, episode in enumerate(episodes):
            askers[json.dumps(self._request(episode))].append(row)
        stop = threading.Event()

        def answer(request: str) -> tuple[str, _Answered | Failed]:
            try:
                return request, self._reply(request, [episodes[row] for row in askers[request]], stop)
            except Failed as failure:
                return request, failure
            except Exception:
                stop.set()
                raise

        # Its threads are daemons, so that Ctrl-C does not wait for a stalled server.
        with ThreadPool(self.settings.concurrency) as pool:
            try:
                for request, outcome in pool.imap_unordered(answer, askers):
                    if isinstance(outcome, Failed) and stop.is_set():
                        continue  # the error that stopped it is still to come
                    for row in askers[request]:
                        yield row, self._prediction(episodes[row], outcome)
                        if isinstance(outcome, _Answered):
                            outcome = _Answered(outcome.completion)  # the others who ask the same get it free
            finally:
                stop.set()

    def preview(self, episode: Episode) -> str:
        return self._request(episode).get("prompt") or wording.shown(episode)

    def _request(self, episode: Episode) -> dict[str, Any]:
        """Build the body of a chat request or, for a format that the server does not apply, of a text completion."""
        body: dict[str, Any] = {"model": self.model, "temperature": 0, "max_tokens": reply_length(episode, self.prompt)}
        if self._is_chat:
            body["messages"] = with_arguments_as_text(with_call_ids(wording.messages(episode)))
            body["tools"] = list(episode.tools) or None
        else:
            body["prompt"] = wording.prompt_text(episode, self.prompt.prompt_format)
        if self._options.get("max_completion_tokens"):
            del body["max_tokens"]
        return {key: value for key, value in (body | self._options).items() if value is not None}

    def _prediction(self, episode: Episode, outcome: _Answered | Failed) -> Prediction:
        if isinstance(outcome, Failed):
            failed = Prediction(None, "failed", str(outcome), calls=0)
            return replace(
                failed, was_rejected=isinstance(outcome, Rejected), was_withheld=isinstance(outcome, Withheld)
            )
        completion = outcome.completion
        if completion.refused:
            prediction = Prediction(None, "refused", completion.reply)
        else:
            prediction = parse_reply(episode, completion.reply, completion.was_cut)
            was_truncated = self._was_truncated(episode, completion.prompt_tokens)
            prediction = replace(prediction, prompt_truncated=was_truncated, ended_at_limit=completion.was_cut)
        return replace(
            prediction,
            prompt_tokens=completion.prompt_tokens,
            completion_tokens=completion.completion_tokens,
            seconds=completion.seconds,
            calls=outcome.calls,
            discarded_tokens=outcome.discarded_tokens,
        )

    def _was_truncated(self, episode: Episode, tokens: int | None) -> bool:
        """Return whether the server counted fewer tokens than the prompt has words, or none for its description."""
        if not isinstance(tokens, int) or not tokens:
            return False
        said = [message["content"] for message in wording.messages(replace(episode, description=""))]
        rest = hash(tuple(said))
        if not episode.description:
            # No text has more tokens than bytes, so a higher count says nothing of a full context.
            self._undescribed_tokens[rest] = tokens if tokens <= len("".join(said).encode()) else 0
        # A system message may displace a longer one that the server's template would have put in.
        elif episode.description_role == "user" and tokens <= self._undescribed_tokens.get(rest, 0):
            return True
        return tokens < sum(len(text.removeprefix("Input:").split()) for text in [episode.description, *said])

    def _reply(self, request: str, episodes: list[Episode], stop: threading.Event) -> _Answered:
        """Get a reply from the cache or the server. It is cached under its first request, whatever limit it needed."""
        body = json.loads(request)
        digest = hashlib.sha256(f"{self._client.url}\n{json.dumps(body, sort_keys=True)}".encode()).hexdigest()
        path = Path(self.settings.cache_dir or "", digest[:2], f"{digest}.json").expanduser()
        if self.settings.cache_dir:
            with suppress(TaskDescError, TypeError):  # it is missing, or damaged
                entry = read_json(path)
                return _Answered(Completion(**{key: entry[key] for key in entry if key != "format_version"}))
        *discarded, completion = self._ask(body, episodes, stop)
        if self.settings.cache_dir and not self._was_truncated(episodes[0], completion.prompt_tokens):
            write_json(path, asdict(completion))
        return _Answered(completion, 1 + len(discarded), sum(each.completion_tokens or 0 for each in discarded))

    def _ask(self, body: dict[str, Any], episodes: list[Episode], stop: threading.Event) -> list[Completion]:
        """Ask until a reply has enough tokens, and return every completion. Each had a higher limit than the last."""
        if self.prompt.max_new_tokens or "max_tokens" in self._options or self._options.get("max_completion_tokens"):
            return [self._client.complete(body, stop)]  # the user's own limit

        room = max(body["max_tokens"], self._lowest_limit)
        try:
            completions = [self._client.complete(body | {"max_tokens": room}, stop)]
        except Rejected:
            if room == body["max_tokens"]:
                raise
            room, completions = body["max_tokens"], [self._client.complete(body, stop)]
        for wanted in [each for each in HIGHER_LIMITS if each > room]:
            if not self._needs_more_tokens(completions[-1], episodes):
                break
            if not completions[-1].reply.strip():
                self._lowest_limit = HIGHER_LIMITS[0]
            longer, granted = self._with_higher_limit(body, room, wanted, completions[-1].prompt_tokens or 0, stop)
            completions += longer
            if (room := granted) < wanted:
                break
        return completions

    def _with_higher_limit(
        self, body: dict[str, Any], had: int, wanted: int, prompt_tokens: int, stop: threading.Event
    ) -> tuple[list[Completion], int]:
        """Ask with the wanted token limit, or with what a refusal says will fit, and return the reply and its limit.

        Where the server refuses every higher limit, the reply stays cut off: as a failure it would be left out, and
        flatter the model. An outage is a failure, so that the reply is asked for again.
        """
        while wanted > had:
            try:
                return [self._client.complete(body | {"max_tokens": wanted}, stop)], wanted
            except Withheld:
                raise
            except Failed as failure:
                context = _CONTEXT.search(str(failure))
                if not (context or isinstance(failure, Rejected)):
                    raise
                fits = int(context[1]) - prompt_tokens if context else 0
                wanted = fits if fits < wanted else 0
        return [], had

    def _needs_more_tokens(self, completion: Completion, episodes: list[Episode]) -> bool:
        if not completion.was_cut or completion.refused:
            return False
        # In a chat, the server's template may have opened reasoning.
        return any(needs_more_tokens(episode, completion.reply, self._is_chat) for episode in episodes)
