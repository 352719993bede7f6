"""Send one request to an OpenAI-compatible server, retry it, and read its response."""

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
from email.utils import parsedate_to_datetime
from typing import Any, NoReturn
from urllib.parse import urlsplit

import httpx2

from data_builders.errors import TaskDescError
from data_builders.store.secrets import redacted, secrets_in
from data_builders.support.terminal import status
from hf_taskdesc.settings.predictor_parts import EndpointSettings

_LONGEST_WAIT = 600  # seconds. A server that asks for more has no quota left for now.
_LONG_WAIT = 10  # seconds, from which the user is told of it
_QUOTA_BACKOFF = 5.0  # seconds, doubled each time. Four retries then outlast a quota by the minute.
# What OpenAI's own client reads from the environment.
_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}
_CUT = ("length", "max_tokens", "model_length")
_FILTERED = ("content_filter", "safety", "recitation", "prohibited_content", "blocklist", "sensitive")
_BROKEN = ("error", "abort", "cancelled", "insufficient_system_resource", "network_error")
_UNSUPPORTED = re.compile(r"unsupported|not support|deprecated|only (the default|1\b)|not allowed|not permitted", re.I)


@dataclass(frozen=True)
class Completion:
    """A server's reply, as the cache stores it."""

    reply: str
    was_cut: bool
    refused: bool = False
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    seconds: float | None = None


class Failed(Exception):
    """One request got no reply."""


class Rejected(Failed):
    """The server will not take this request as it is."""


class Withheld(Rejected):
    """The request was not sent, since no call is left."""


class _Transient(Failed):
    def __init__(self, message: str, wait: float | None = None, backoff: float = 0.5) -> None:
        super().__init__(message)
        self.wait, self.backoff = wait, backoff


class Client:
    """A client for one endpoint.

    It raises `Failed` where one request is lost, and `TaskDescError` where all the others would be too.
    """

    def __init__(self, settings: EndpointSettings, count_calls: Callable[[int], None]) -> None:
        """`count_calls` gets 1 before each request, and may raise `Withheld`. It gets -1 if no server was reached."""
        self.settings, self._count_calls = settings, count_calls
        url = str(settings.endpoint).rstrip("/").removesuffix("/completions").removesuffix("/chat")
        self.url = url if urlsplit(url).path else f"{url}/v1"
        self._key_env = settings.api_key_env or ("OPENAI_API_KEY" if is_openai(url) else None)
        self._key = os.environ.get(self._key_env or "", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise TaskDescError(f"{self._key_env} holds characters that no key has. Set it again.")
        headers = {"Authorization": f"Bearer {self._key or 'none'}"}
        if is_openai(url):
            headers |= {header: os.environ[name] for header, name in _OPENAI_HEADERS.items() if os.environ.get(name)}
        # Not OpenAI's client, which sends what it finds in the environment to any server.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=settings.concurrency)
        self._http = httpx2.Client(headers=headers, timeout=settings.request_timeout, limits=limits)
        self._told_until = 0.0
        self._has_answered = False
        self._limit_field = "max_tokens"

    def complete(self, body: dict[str, object], stop: threading.Event) -> Completion:
        """Send a request, with retries, and return its completion. Once `stop` is set, nothing more is sent."""
        retries = 0
        while not stop.is_set():
            sent = {self._limit_field if key == "max_tokens" else key: value for key, value in body.items()}
            self._count_calls(1)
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
                backoff = failure.backoff * 2 ** min(retries, 4) * random.uniform(1, 1.25)
                self._wait(backoff if failure.wait is None else failure.wait, failure, stop)
                retries += 1
        raise Failed("The run was stopped.")

    def _wait(self, seconds: float, failure: Failed, stop: threading.Event) -> None:
        if seconds > _LONGEST_WAIT:
            raise TaskDescError(
                f"{self.url} asks us to wait {seconds / 60:,.0f} minutes ({failure}). Then the same command goes on."
            ) from None
        if seconds >= _LONG_WAIT and time.monotonic() > self._told_until:
            self._told_until = time.monotonic() + seconds
            status(f"Waiting {seconds:.0f} s for {self.url}. {failure}")
        stop.wait(seconds)

    def _post(self, body: dict[str, object]) -> Completion:
        started = time.perf_counter()
        # Errors are raised `from None`, since a server may quote the key in the original.
        try:
            response, text = self._send(body)
        except httpx2.HTTPError as error:
            cause = self._redacted(str(error))
            if isinstance(error, httpx2.ConnectError | httpx2.ConnectTimeout):
                self._count_calls(-1)
            if isinstance(error, httpx2.TimeoutException):
                raise _Transient(f"No reply within request_timeout = {self.settings.request_timeout:g} s.") from None
            if isinstance(error, httpx2.ConnectError) and not self._has_answered:
                raise TaskDescError(f"Cannot reach {self.url}: {cause}. Is the server running?") from None
            raise _Transient(f"The connection failed: {cause}") from None
        if not response.is_success:
            self._raise_for(response.status_code, text, body, _retry_after(response.headers))
        try:
            completion = self._read(json.loads(text), body)
        except TaskDescError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Failed("The response is not a completion.") from None
        self._has_answered = True
        return replace(completion, seconds=round(time.perf_counter() - started, 4))

    def _send(self, body: dict[str, object]) -> tuple[httpx2.Response, str]:
        """The library's time-out is for each read, and some servers send a space now and then while they work."""
        deadline, content = time.monotonic() + self.settings.request_timeout, b""
        url = self.url + ("/chat/completions" if "messages" in body else "/completions")
        with self._http.stream("POST", url, json=body, follow_redirects=True) as response:
            for part in response.iter_bytes():
                content += part
                if time.monotonic() > deadline:
                    raise httpx2.ReadTimeout("The reply took too long.")
        return response, content.decode(errors="replace")

    def _read(self, response: Any, body: dict[str, Any]) -> Completion:
        if error := response.get("error") or response["choices"][0].get("error"):  # some gateways put it in a 200
            code = str(error.get("code")) if isinstance(error, dict) else ""
            self._raise_for(int(code) if code.isdigit() else 200, str(error), body)
        if "prompt" in body and response.get("system_fingerprint") == "fp_ollama":
            raise TaskDescError(
                f"{self.url} is Ollama, which wraps a plain or vicuna prompt in the model's own template. Use "
                "prompt_format: chat, or another server."
            )
        choice, usage = response["choices"][0], response.get("usage") or {}
        message = (choice.get("message") or {}) if "messages" in body else {"content": choice["text"]}
        text, refusal = _text_of(message, "text"), _text_of(message, "refusal")
        if calls := message.get("tool_calls"):  # as text, which is what replies are read and kept as
            text += json.dumps([call["function"] for call in calls], ensure_ascii=False)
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

    def _raise_for(self, code: int, text: str, body: dict[str, object], wait: float | None = None) -> NoReturn:
        said = f"{code}: {self._redacted(text)[:300].strip()}"
        if code == 402 or re.search("insufficient_quota|credit balance", text):
            raise TaskDescError(
                f"The account at {self.url} has no credit left ({said}). The same command goes on from here."
            ) from None
        is_flagged = re.search("flagged|moderation|content_filter", text)
        if code == 401 or (code == 403 and not self._has_answered and not is_flagged):
            advice = f"{'Check the key in' if self._key else 'Put a key in'} {self._key_env}."
            if not self._key_env:
                advice = "None was sent, since only OpenAI gets OPENAI_API_KEY unasked. Pass --api_key_env MY_KEY."
            raise TaskDescError(f"{self.url} refused the key ({said}). {advice}") from None
        if code == 404 and not self._has_answered:
            hint = " Azure's ends in /openai/v1." if ".azure." in self.url else ""
            raise TaskDescError(
                f"{self.url} has no model '{body['model']}', or the URL is wrong ({said}).{hint}"
            ) from None
        if code in (408, 409, 429) or code >= 500:
            raise _Transient(f"HTTP {said}", wait, _QUOTA_BACKOFF if code == 429 else 0.5) from None
        if "temperature" in body and _rejects(text, "temperature"):
            raise TaskDescError(
                f"'{body['model']}' does not take temperature {body['temperature']} ({said}). To let it sample at its "
                "own temperature, pass --request_options '{temperature: null}'."
            ) from None
        raise Rejected(f"HTTP {said}") from None

    def _redacted(self, text: str) -> str:
        return redacted(text, [self._key, *secrets_in(self.settings.request_options)])


def is_openai(url: str) -> bool:
    """Return whether this is OpenAI's own host, or one of its regions', over a secure connection."""
    parts = urlsplit(url)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")


def _count(tokens: object) -> int | None:
    return tokens if isinstance(tokens, int) and 0 <= tokens < 2**32 else None


def _rejects(message: str, field: str) -> bool:
    return field in message and bool(_UNSUPPORTED.search(message))


def _text_of(message: dict[str, object], kind: str) -> str:
    """Return a message's `text`, `refusal` or `thinking`. Its content may be a list of such parts."""
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}]
    found = [part.get(kind) for part in parts if str(part.get("type", "text")).removeprefix("output_") == kind]
    return "".join(str(text) for text in [message.get(kind), *found] if text is not None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return max(0.0, float(headers[name]) * seconds)
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None
