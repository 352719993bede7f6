"""Predictions from an OpenAI-compatible endpoint: concurrent, retried, and cached on disk."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import openai
from huggingface_hub import cached_assets_path

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.terminal import notice
from hf_taskdesc import runs
from hf_taskdesc.encoding import wording
from hf_taskdesc.evaluation.predictor import Prediction
from hf_taskdesc.evaluation.replies import parse_reply
from hf_taskdesc.settings import EndpointSettings, PromptSettings

FAILURES_IN_A_ROW = 25  # by then the endpoint is down, and going on would only wait out more retries
_SHORTEST_SECRET = 8  # "x" or "EMPTY" is a placeholder, and blanking it would damage replies


class _Failed(Exception):
    """One request got no reply, even after its retries."""


def request_for(episode: Episode, model: str, prompt: PromptSettings, settings: EndpointSettings) -> dict[str, Any]:
    """A chat completion or, for a format that the server does not apply itself, a text completion."""
    body: dict[str, Any] = {"model": model, "temperature": 0, "max_tokens": wording.reply_length(episode, prompt)}
    if prompt.prompt_format in ("auto", "chat"):
        body["messages"] = wording.messages(episode, prompt.reply)
    else:
        layout = wording.PLAIN if prompt.prompt_format == "plain" else wording.vicuna("</s>")
        body["prompt"] = wording.prompt_text(episode, layout, prompt.reply)
    return {key: value for key, value in (body | (settings.request_options or {})).items() if value is not None}


class EndpointPredictor:
    def __init__(self, model: str, prompt: PromptSettings, settings: EndpointSettings) -> None:
        self.model, self.prompt, self.settings = model, prompt, settings
        url = str(settings.endpoint).rstrip("/").removesuffix("/completions").removesuffix("/chat")
        self.url = url if urlsplit(url).path else f"{url}/v1"
        self._key = os.environ.get(settings.api_key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise TaskDescError(f"{settings.api_key_env} holds characters that no key has. Set it again.")
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "none",
            max_retries=settings.max_retries,
            timeout=settings.request_timeout,
        )
        self._cache = Path(settings.cache_dir or cached_assets_path("hf-taskdesc", "replies")).expanduser()
        self._answered = self._told_of_cache = False
        self._failures = 0

    def predict(self, episodes: Sequence[Episode], task_label: bool = False) -> Iterator[tuple[int, Prediction]]:
        askers = defaultdict(list)  # the same request is paid for once
        for row, episode in enumerate(episodes):
            askers[json.dumps(request_for(episode, self.model, self.prompt, self.settings), sort_keys=True)].append(row)
        pool = ThreadPoolExecutor(self.settings.concurrency)
        try:
            futures = {pool.submit(self._reply, request): rows for request, rows in askers.items()}
            for future in as_completed(futures):
                try:
                    raw, self._failures = future.result(), 0
                except _Failed as failure:
                    self._count(failure)
                    yield from ((row, Prediction(None, "failed", str(failure))) for row in futures[future])
                else:
                    yield from ((row, parse_reply(episodes[row], raw, self.prompt.reply)) for row in futures[future])
        finally:
            pool.shutdown(cancel_futures=True)  # requests under way still reach the cache

    def _count(self, failure: _Failed) -> None:
        self._failures += 1
        if self._failures >= FAILURES_IN_A_ROW:
            raise TaskDescError(
                f"{self._failures} requests in a row to {self.url} failed. The last: {failure} "
                "The replies so far are cached, so the same command goes on from here."
            ) from None

    def _reply(self, request: str) -> str:
        digest = hashlib.sha256(f"{self.url}\n{request}".encode()).hexdigest()
        path = self._cache / digest[:2] / f"{digest}.json"
        with suppress(TaskDescError, KeyError):
            reply = runs.read_json(path)["reply"]
            if not self._told_of_cache:
                self._told_of_cache = True
                notice(f"Using cached replies from {self._cache}. If the model has changed, set another cache_dir.")
            return reply
        reply = self._redacted(self._ask(json.loads(request)))
        runs.write_json(path, {"reply": reply})
        return reply

    def _ask(self, body: dict[str, Any]) -> str:
        named = {key: body.pop(key) for key in ("model", "messages", "prompt") if key in body}
        route: Any = self._client.chat.completions if "messages" in named else self._client.completions
        # Errors are raised `from None`, since a server may quote the key in the original.
        try:
            choice = route.create(**named, extra_body=body).choices[0]
            text = (choice.message.content if "messages" in named else choice.text) or ""
            self._answered = True
            return text.encode(errors="replace").decode()
        except openai.APIStatusError as error:
            said = f"{error.status_code}: {self._redacted(error.response.text)[:300].strip()}"
            if error.status_code == 401 or (error.status_code == 403 and not self._answered):
                state = "Check the key in" if self._key else "Put a key in"
                raise TaskDescError(
                    f"{self.url} refused the key ({said}). {state} {self.settings.api_key_env}."
                ) from None
            if error.status_code == 404 and not self._answered:
                raise TaskDescError(f"{self.url} has no model '{self.model}', or the URL is wrong ({said}).") from None
            raise _Failed(f"HTTP {said}") from None
        except openai.APITimeoutError:
            raise _Failed(f"No reply within request_timeout = {self.settings.request_timeout:g} s.") from None
        except openai.APIConnectionError as error:
            cause = self._redacted(str(error.__cause__ or error))
            if not self._answered and type(error.__cause__).__name__ == "ConnectError":
                raise TaskDescError(f"Cannot reach {self.url}: {cause}. Is the server running?") from None
            raise _Failed(f"The connection failed: {cause}") from None
        except (openai.APIError, AttributeError, IndexError, TypeError, ValueError):
            raise _Failed("The response is not a completion.") from None

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "[key]") if len(self._key) >= _SHORTEST_SECRET else text
