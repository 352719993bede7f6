"""Predictions from an OpenAI-compatible endpoint: concurrent, given room to finish, and cached on disk."""

import hashlib
import json
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from huggingface_hub import cached_assets_path

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.config.settings import EndpointSettings, PromptSettings, Values
from hf_taskdesc.config.validation import group_of
from hf_taskdesc.predictors.base import Predictor
from hf_taskdesc.predictors.client import Client, Completion, Failed, Rejected
from hf_taskdesc.prompts import wording
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.scoring.replies import parse_reply
from hf_taskdesc.scoring.room import MORE_ROOM, may_be_incomplete, needs_more_room, reply_length
from hf_taskdesc.scoring.scorers import is_right


def request_for(episode: Episode, model: str, prompt: PromptSettings, settings: EndpointSettings) -> dict[str, Any]:
    """A chat completion or, for a format that the server does not apply itself, a text completion."""
    body: dict[str, Any] = {"model": model, "temperature": 0, "max_tokens": reply_length(episode, prompt)}
    if prompt.prompt_format in ("auto", "chat"):
        body["messages"] = wording.messages(episode)
    else:
        layout = wording.PLAIN if prompt.prompt_format == "plain" else wording.vicuna("</s>")
        body["prompt"] = wording.prompt_text(episode, layout)
    options = settings.request_options or {}
    if options.get("max_completion_tokens"):
        del body["max_tokens"]
    return {key: value for key, value in (body | options).items() if value is not None}


class _Answered(NamedTuple):
    """A completion, and the requests that it took."""

    completion: Completion
    calls: int = 0  # none for one from the cache
    discarded_tokens: int = 0


class EndpointPredictor(Predictor):
    """The model that `endpoint` serves as `model_name_or_path`."""

    def __init__(
        self, model_name_or_path: str, settings: Values, before_request: Callable[[], None] | None = None
    ) -> None:
        self.model = model_name_or_path
        self.prompt, self.settings = group_of(PromptSettings, settings), group_of(EndpointSettings, settings)
        self._client = Client(self.settings, before_request)
        self._has_told_of_cache = False
        self._reasons_first = False  # then the first, low limit would only waste a call
        self._undescribed_tokens: dict[int, int] = {}  # by the hash of a prompt's examples and query

    def predict(self, episodes: Sequence[Episode]) -> Iterator[tuple[int, Prediction]]:
        askers = defaultdict(list)  # the same request is paid for once
        for row, episode in enumerate(episodes):
            askers[json.dumps(request_for(episode, self.model, self.prompt, self.settings), sort_keys=True)].append(row)
        waiting, stop = deque(askers), threading.Event()
        done: SimpleQueue[tuple[str, _Answered | Exception]] = SimpleQueue()

        def work() -> None:
            while not stop.is_set():
                try:
                    request = waiting.popleft()
                except IndexError:
                    return
                try:
                    done.put((request, self._reply(request, [episodes[row] for row in askers[request]], stop)))
                except Failed as failure:
                    done.put((request, failure))
                except Exception as error:
                    done.put((request, error))
                    stop.set()

        try:
            # Daemons, so that Ctrl-C does not wait for a stalled server.
            for _ in range(min(self.settings.concurrency, len(askers))):
                threading.Thread(target=work, daemon=True).start()
            for _ in askers:
                request, outcome = done.get()
                for row in askers[request]:
                    yield row, self._prediction(episodes[row], outcome)
                    if isinstance(outcome, _Answered):
                        outcome = _Answered(outcome.completion)  # the others who ask the same get it free
        finally:
            stop.set()

    def preview(self, episode: Episode) -> str:
        request = request_for(episode, self.model, self.prompt, self.settings)
        return request.get("prompt") or "\n".join(
            f"[{said['role']}]\n{said['content']}" for said in request["messages"]
        )

    @cached_property
    def _cache(self) -> Path:
        return Path(self.settings.cache_dir or cached_assets_path("hf-taskdesc", "replies")).expanduser()

    def _prediction(self, episode: Episode, outcome: _Answered | Exception) -> Prediction:
        if isinstance(outcome, Failed):
            return Prediction(None, "failed", str(outcome), was_rejected=isinstance(outcome, Rejected), calls=0)
        if isinstance(outcome, Exception):
            raise outcome
        return replace(
            self._read(episode, outcome.completion),
            prompt_tokens=outcome.completion.prompt_tokens,
            completion_tokens=outcome.completion.completion_tokens,
            seconds=outcome.completion.seconds,
            calls=outcome.calls,
            discarded_tokens=outcome.discarded_tokens,
        )

    def _read(self, episode: Episode, outcome: Completion) -> Prediction:
        if outcome.refused:
            return Prediction(None, "refused", outcome.reply)
        prediction = parse_reply(episode, outcome.reply, outcome.was_cut)
        at_limit = outcome.was_cut and prediction.status != "cut_off" and self._needs_more_room(outcome, [episode])
        return replace(
            prediction,
            prompt_truncated=self._was_truncated(episode, outcome.prompt_tokens),
            ended_at_limit=at_limit and not is_right(episode, prediction),
        )

    def _was_truncated(self, episode: Episode, tokens: int | None) -> bool:
        """Whether the server counted fewer tokens than the prompt has words, or none for its description."""
        if not isinstance(tokens, int) or not tokens:
            return False
        said = [text for turn in wording.turns(episode) for text in (turn.question, turn.answer or "")]
        rest = hash(tuple(said))
        if not episode.description:
            self._undescribed_tokens[rest] = tokens
        # A system message may displace a longer one that the server's template would have put in.
        elif episode.description_role == "user" and tokens <= self._undescribed_tokens.get(rest, 0):
            return True
        return tokens < sum(len(text.removeprefix("Input:").split()) for text in [episode.description, *said])

    def _reply(self, request: str, episodes: list[Episode], stop: threading.Event) -> _Answered:
        """A reply is cached under the first request for it, however much room it then took."""
        digest = hashlib.sha256(f"{self._client.url}\n{request}".encode()).hexdigest()
        path = self._cache / digest[:2] / f"{digest}.json"
        if cached := self._cached(path, episodes):
            if not self._has_told_of_cache:
                self._has_told_of_cache = True
                notice(f"Using cached replies from {self._cache}. If the model has changed, set another cache_dir.")
            return _Answered(cached)
        *discarded, completion = self._ask(json.loads(request), episodes, stop)
        if not self._is_cut_off(completion, episodes):
            runs.write_json(path, asdict(completion))
        return _Answered(completion, 1 + len(discarded), sum(each.completion_tokens or 0 for each in discarded))

    def _cached(self, path: Path, episodes: list[Episode]) -> Completion | None:
        try:
            entry = runs.read_json(path)
            completion = Completion(**{key: value for key, value in entry.items() if key != "format_version"})
        except (TaskDescError, TypeError):
            return None
        if "was_cut" in entry:
            return None if self._is_cut_off(completion, episodes) else completion
        # The first release cached failures and cut replies as if they were whole.
        is_doubtful = any(may_be_incomplete(episode, completion.reply, self.prompt, True) for episode in episodes)
        return None if is_doubtful else completion

    def _ask(self, body: dict[str, Any], episodes: list[Episode], stop: threading.Event) -> list[Completion]:
        """Each had more room than the one before."""
        options = self.settings.request_options or {}
        if self.prompt.max_new_tokens or "max_tokens" in options or options.get("max_completion_tokens"):
            return [self._client.complete(body, stop)]  # the user's own limit

        limits = [body["max_tokens"], *(room for room in MORE_ROOM if room > body["max_tokens"])]
        if self._reasons_first and len(limits) > 1:
            del limits[0]
        completions = [self._client.complete(body | {"max_tokens": limits[0]}, stop)]
        for limit in limits[1:]:
            if not self._needs_more_room(completions[-1], episodes):
                break
            self._reasons_first = self._reasons_first or not completions[-1].reply.strip()
            try:
                completions.append(self._client.complete(body | {"max_tokens": limit}, stop))
            except Rejected as rejection:
                raise Rejected(f"The reply was cut off, and the server refused it more room. {rejection}") from None
        if completions[-1].was_cut and not completions[-1].reply.strip():
            raise Failed("The model used all of its tokens before it replied. Set a high max_new_tokens.")
        return completions

    def _needs_more_room(self, completion: Completion, episodes: list[Episode]) -> bool:
        if not completion.was_cut or completion.refused:
            return False
        is_chat = self.prompt.prompt_format in ("auto", "chat")  # the server's template may have opened reasoning
        return any(needs_more_room(episode, completion.reply, is_chat) for episode in episodes)

    def _is_cut_off(self, completion: Completion, episodes: list[Episode]) -> bool:
        if not completion.was_cut:
            return False
        read = (parse_reply(episode, completion.reply, was_cut=True) for episode in episodes)
        return any(prediction.status == "cut_off" for prediction in read)
