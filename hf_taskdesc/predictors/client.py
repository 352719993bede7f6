"""One request to an OpenAI-compatible server: its retries, and what its response means."""

import json
import math
import os
import random
import re
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NoReturn
from urllib.parse import urlsplit

import openai

from data_builders.errors import TaskDescError
from hf_taskdesc.config.identity import HIDDEN, secrets_in
from hf_taskdesc.config.settings import EndpointSettings

_SHORTEST_SECRET = 8  # "x" or "EMPTY" is a placeholder, and blanking it would damage replies
_LONGEST_WAIT = 120  # seconds
_CUT = ("length", "max_tokens", "model_length")
_FILTERED = ("content_filter", "safety", "recitation", "prohibited_content", "blocklist", "sensitive")
_BROKEN = ("error", "abort", "cancelled", "insufficient_system_resource", "network_error")
_UNSUPPORTED = re.compile(r"unsupported|not support|deprecated|only (the default|1\b)|not allowed|not permitted", re.I)


@dataclass(frozen=True)
class Completion:
    """What a server replied, as the cache stores it."""

    reply: str
    was_cut: bool = False
    refused: bool = False
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    seconds: float | None = None


class Failed(Exception):
    """One request got no reply."""


class Rejected(Failed):
    """The server will not take this request as it is."""


class _Transient(Failed):
    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


class Client:
    """Raises `Failed` where one request is lost, and `TaskDescError` where all the others would be too."""

    def __init__(self, settings: EndpointSettings, before_request: Callable[[], None] | None = None) -> None:
        self.settings = settings
        self._before_request = before_request  # it may hold the request back, by raising `Rejected`
        url = str(settings.endpoint).rstrip("/").removesuffix("/completions").removesuffix("/chat")
        self.url = url if urlsplit(url).path else f"{url}/v1"
        self._key = os.environ.get(settings.api_key_env, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise TaskDescError(f"{settings.api_key_env} holds characters that no key has. Set it again.")
        # The library's own retries cannot be interrupted, and would retry an empty account.
        self._client = openai.OpenAI(
            base_url=self.url, api_key=self._key or "none", max_retries=0, timeout=settings.request_timeout
        )
        self._has_answered = False
        self._limit_field = "max_tokens"

    def complete(self, body: dict[str, object], stop: threading.Event) -> Completion:
        """Once `stop` is set, nothing more is sent."""
        retries = 0
        while not stop.is_set():
            sent = {self._limit_field if key == "max_tokens" else key: value for key, value in body.items()}
            if self._before_request:
                self._before_request()
            try:
                return self._post(sent)
            except Rejected as rejection:
                if "output limit was reached" in str(rejection):  # how OpenAI may report reasoning that was cut off
                    return Completion("", was_cut=True)
                if "max_tokens" not in sent or not _rejects(str(rejection), "max_tokens"):
                    raise
                self._limit_field = "max_completion_tokens"  # its name for OpenAI's reasoning models
            except _Transient as failure:
                if retries == self.settings.max_retries:
                    raise
                backoff = 0.5 * 2 ** min(retries, 4) * random.uniform(0.75, 1)
                stop.wait(backoff if failure.wait is None else min(failure.wait, _LONGEST_WAIT))
                retries += 1
        raise Failed("The run was stopped.")

    def _post(self, body: dict[str, object]) -> Completion:
        started = time.perf_counter()
        # Errors are raised `from None`, since a server may quote the key in the original.
        try:
            route = "/chat/completions" if "messages" in body else "/completions"
            completion = self._read(json.loads(self._client.post(route, body=body, cast_to=str)), body)
        except openai.APIStatusError as error:
            self._raise_for(error.status_code, error.response.text, body, _retry_after(error.response.headers))
        except openai.APITimeoutError:
            raise _Transient(f"No reply within request_timeout = {self.settings.request_timeout:g} s.") from None
        except openai.APIConnectionError as error:
            cause = self._redacted(str(error.__cause__ or error))
            if not self._has_answered and type(error.__cause__).__name__ == "ConnectError":
                raise TaskDescError(f"Cannot reach {self.url}: {cause}. Is the server running?") from None
            raise _Transient(f"The connection failed: {cause}") from None
        except TaskDescError:
            raise
        except (openai.APIError, AttributeError, LookupError, TypeError, ValueError):
            raise Failed("The response is not a completion.") from None
        self._has_answered = True
        return replace(completion, seconds=round(time.perf_counter() - started, 4))

    def _read(self, response: Any, body: dict[str, Any]) -> Completion:
        if error := response.get("error") or response["choices"][0].get("error"):  # some gateways put it in a 200
            code = str(error.get("code")) if isinstance(error, dict) else ""
            self._raise_for(int(code) if code.isdigit() else 200, str(error), body)
        choice, usage = response["choices"][0], response.get("usage") or {}
        message = (choice.get("message") or {}) if "messages" in body else {"content": choice["text"]}
        text, refusal = _text_of(message, "text"), _text_of(message, "refusal")
        reason = str(choice.get("finish_reason")).lower()
        if reason in _FILTERED and not refusal:
            raise Rejected(f"The reply was stopped by a content_filter (finish_reason: {reason}).")
        if reason in _BROKEN:
            raise Failed(f"The reply broke off (finish_reason: {reason}).")
        if not message:
            raise Failed("The response is not a completion.")
        limit = body.get(self._limit_field) or math.inf
        was_cut = reason in _CUT or (reason == "none" and (usage.get("completion_tokens") or 0) >= limit)
        if not (text.strip() or refusal or was_cut):
            has_reasoned = message.get("reasoning") or message.get("reasoning_content") or _text_of(message, "thinking")
            if has_reasoned or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"):
                raise Failed("The model reasoned, and then sent no reply.")
            if message.get("content") is None and reason != "refusal":
                raise Failed(f"The response has no content (finish_reason: {reason}).")
        reply = self._redacted((refusal or text).encode(errors="replace").decode())
        counts = (_count(usage.get(key)) for key in ("prompt_tokens", "completion_tokens"))
        return Completion(reply, was_cut, bool(refusal) or reason == "refusal", *counts)

    def _raise_for(self, status: int, text: str, body: dict[str, object], wait: float | None = None) -> NoReturn:
        said = f"{status}: {self._redacted(text)[:300].strip()}"
        if status == 402 or re.search("insufficient_quota|credit balance", text):
            raise TaskDescError(
                f"The account at {self.url} has no credit left ({said}). The same command goes on from here."
            ) from None
        is_flagged = re.search("flagged|moderation|content_filter", text)
        if status == 401 or (status == 403 and not self._has_answered and not is_flagged):
            state = "Check the key in" if self._key else "Put a key in"
            raise TaskDescError(f"{self.url} refused the key ({said}). {state} {self.settings.api_key_env}.") from None
        if status == 404 and not self._has_answered:
            raise TaskDescError(f"{self.url} has no model '{body['model']}', or the URL is wrong ({said}).") from None
        if status in (408, 409, 429) or status >= 500:
            raise _Transient(f"HTTP {said}", wait) from None
        if "temperature" in body and _rejects(text, "temperature"):
            raise TaskDescError(
                f"'{body['model']}' does not take temperature {body['temperature']} ({said}). To let it sample at its "
                "own temperature, pass --request_options '{temperature: null}'."
            ) from None
        raise Rejected(f"HTTP {said}") from None

    def _redacted(self, text: str) -> str:
        for secret in (self._key, *secrets_in(self.settings.request_options)):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, HIDDEN)
        return text


def _count(tokens: object) -> int | None:
    return tokens if isinstance(tokens, int) and 0 <= tokens < 2**32 else None


def _rejects(message: str, field: str) -> bool:
    return field in message and bool(_UNSUPPORTED.search(message))


def _text_of(message: dict[str, object], kind: str) -> str:
    """A message's `text`, `refusal` or `thinking`. Its content may be a list of such parts."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    found = [part.get(kind) for part in parts if str(part.get("type", "text")).removeprefix("output_") == kind]
    return "".join(str(text) for text in [message.get(kind), *found] if text is not None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return float(headers[name]) * seconds
    return None
