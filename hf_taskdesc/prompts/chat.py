"""Read a tokenizer's chat template as the markup around each turn."""

import json
import re
from datetime import datetime
from typing import TYPE_CHECKING

import jinja2

from data_builders.errors import TaskDescError, first_line
from data_builders.wording import Layout
from hf_taskdesc.scoring import reasoning

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

# Some templates tell the model today's date, which would change the prompts daily. This is Llama 3's own default.
TEMPLATE_DATE = datetime(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TURNS = [{"role": role, "content": "@TEXT@"} for role in ("user", "assistant", "user")]


def chat_layout(tokenizer: "PreTrainedTokenizerBase") -> Layout:
    """Return the markup that the tokenizer's chat template puts around each turn."""
    opening, ask, after, generation_ask = _markup(tokenizer)
    lead = ask[len(ask.rstrip(" ")) :]
    # A reply ends with the first special token after it or, where there is none, with its line.
    closing = re.search("|".join(map(re.escape, [*tokenizer.get_added_vocab(), "\n"])), after)
    cut = closing.end() if closing else len(after)
    ask, generation_ask = ask.rstrip(" "), generation_ask.rstrip(" ")
    last_ask = _before_answer(ask, generation_ask)
    # A model is left to reason only where we know the marks that tell its answer from that.
    free_ask = generation_ask if last_ask != generation_ask and reasoning.occurs_in(last_ask) else ""
    return Layout(opening, ask, lead, after[:cut], after[cut:], last_ask, free_ask, _around_system(tokenizer))


def _markup(tokenizer: "PreTrainedTokenizerBase") -> list[str]:
    """Return what the template puts before, between and after three messages."""
    if not tokenizer.chat_template:
        raise TaskDescError("This model's tokenizer has no chat template. Use prompt_format: plain, or vicuna.")
    try:
        markup = _applied(tokenizer, _TURNS).split("@TEXT@")
    except jinja2.TemplateError as error:
        raise TaskDescError(
            f"This model's chat template fails: {first_line(error)} Use prompt_format: plain."
        ) from error
    if len(markup) != 4:
        raise TaskDescError("This model's chat template does not show each message once. Use prompt_format: plain.")
    return markup


def _around_system(tokenizer: "PreTrainedTokenizerBase") -> tuple[str, str] | None:
    """Return the markup before and after a system message, or None if the template refuses, drops or moves one."""
    try:
        opening, *rest = _applied(tokenizer, [{"role": "system", "content": "@SYSTEM@"}, *_TURNS]).split("@TEXT@")
    except jinja2.TemplateError:
        return None
    before, found, after = opening.partition("@SYSTEM@")
    return (before, after) if found and rest == _markup(tokenizer)[1:] else None


def _applied(tokenizer: "PreTrainedTokenizerBase", said: list[dict[str, str]]) -> str:
    """Apply the chat template with a fixed date, and with thinking off where the template allows."""
    template = _TODAY.sub(lambda call: json.dumps(TEMPLATE_DATE.strftime(call[2])), tokenizer.get_chat_template())
    options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
    return tokenizer.apply_chat_template(said, chat_template=template, **options)


def _before_answer(earlier_ask: str, generation_ask: str) -> str:
    """Return the markup up to the final answer, for training and ranking. Any reasoning on the way is empty."""
    if earlier_ask.startswith(generation_ask) and earlier_ask.removeprefix(generation_ask).strip():
        return earlier_ask  # gpt-oss, for one, goes on to name its final channel
    if opening := reasoning.left_open(generation_ask):
        return generation_ask + reasoning.closing_for(opening)
    return generation_ask
