"""Every chat template in TRL's wheel, which `make test-slow` installs, on a tokenizer with a token for each byte."""

import re
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

import pytest
from conversations import TOOLS, call, episode_of, result, said
from helpers import ROOT, byte_tokenizer

from data_builders import wording
from data_builders.messages import reasoning_of
from data_builders.wording import Role
from hf_taskdesc import TaskDescError
from hf_taskdesc.prompts.template import Unwritable
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.scoring.replies import parse_reply
from hf_taskdesc.scoring.scorers import is_right
from hf_taskdesc.settings.predictor_parts import PromptSettings

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (TRL := find_spec("trl")), reason="TRL is not installed.")]

FILES = Path(TRL.origin).with_name("chat_templates").glob("*.jinja") if TRL else ()
TEMPLATES = {file.stem: file.read_text(encoding="utf-8") for file in sorted(FILES)}
MODELS_OWN = [name for name in TEMPLATES if not name.endswith("_training")]
FOR_IMAGES = ["idefics2", "idefics3", "llava_next", "smolvlm"]  # they take a message's content only as a list of parts
FOR_TEXT = [name for name in TEMPLATES if name.removesuffix("_training") not in FOR_IMAGES]

# The model's words are in capitals, and all others are in lower case between # signs.
SYSTEM, ASKED = said("system", "#system#"), [said("user", f"#question{n}#") for n in range(4)]
REPLIES = [said("assistant", f"ANSWER{n}") for n in range(4)]
THOUGHT = [reply | {"reasoning_content": f"THOUGHT{n}"} for n, reply in enumerate(REPLIES)]
CALLS, RESULTS = ([make(f"PLACE{n}", id=f"call0000{n}") for n in range(3)] for make in (call, result))
RESULTS = [each | {"content": f"#result{n}#"} for n, each in enumerate(RESULTS)]
CONVERSATIONS = {
    "one turn": [ASKED[0], REPLIES[0]],
    "a system message and several turns": [
        SYSTEM,
        *(each for turn in zip(ASKED, REPLIES, strict=True) for each in turn),
    ],
    "reasoning": [SYSTEM, ASKED[0], THOUGHT[0], ASKED[1], REPLIES[1], ASKED[2], THOUGHT[2]],
    "a last call": [ASKED[0], CALLS[0]],
    "tools": [SYSTEM, ASKED[0], CALLS[0], RESULTS[0], CALLS[1], RESULTS[1], REPLIES[0], ASKED[1], REPLIES[1]],
    "tools and reasoning": [
        *(SYSTEM, ASKED[0], THOUGHT[0], ASKED[1], CALLS[0] | {"reasoning_content": "THOUGHT3"}, RESULTS[0]),
        *(THOUGHT[1], ASKED[2], CALLS[1], RESULTS[1], THOUGHT[2]),
    ],
}
OURS, THEIRS = re.compile(r"(?:ANSWER|THOUGHT|PLACE)\d"), re.compile(r"#\w+#|height of the tide")
WRITTEN = (Role.EXAMPLE_ANSWER, Role.ANSWER)
# What the templates' models stop at, as their generation configs have it.
ENDS = (
    *(
        "<eos>",
        "<|im_end|>",
        "<|eot_id|>",
        "<|eom_id|>",
        "<|end|>",
        "<|return|>",
        "<|call|>",
        "<|eot|>",
        "<end_of_turn>",
    ),
    *("<turn|>", "<|tool_response>", "<|user|>", "<|observation|>", "<|END_OF_TURN_TOKEN|>", "<｜end▁of▁sentence｜>"),
    *("</assistant>", "<|content_model_end_sampling|>", "<end_of_utterance>", "<|endoftext|>"),
)


def encoding_of(name):
    tags = re.findall(r"<[|｜][^<>'\" ]+>|<[^<>'\" ]+[|｜]>|</?think>|\[/?[A-Z_]{4,}\]", TEMPLATES[name])
    tokenizer = byte_tokenizer(TEMPLATES[name], list(dict.fromkeys([*ENDS, "<bos>", *tags])))
    tokenizer.bos_token = "<bos>"
    return TextEncoding(tokenizer, PromptSettings(), 100_000)


def stock_text(encoding, messages, tools, **options):
    """The messages are respelt only where the template would refuse or lose them as they are."""
    options |= {"tools": tools or None, "enable_thinking": bool(reasoning_of(messages[-1])), "tokenize": False}
    said = encoding.template.respelt(messages)[: -1 if options.get("add_generation_prompt") else None]
    return encoding.tokenizer.apply_chat_template(said, chat_template=encoding.template.source, **options)


def can_write_calls(encoding):
    try:
        text = stock_text(encoding, [ASKED[0], CALLS[0], RESULTS[0], REPLIES[0]], TOOLS)
    except Exception:
        return False
    return "PLACE0" in text and "#result0#" in text


@pytest.mark.parametrize("kind", CONVERSATIONS)
@pytest.mark.parametrize("name", FOR_TEXT)
def test_our_text_is_the_templates_and_our_loss_is_each_reply_once_with_its_end(name, kind):
    encoding, messages = encoding_of(name), CONVERSATIONS[kind]
    tools = TOOLS if any("tool_calls" in each for each in messages) else ()
    if tools and not can_write_calls(encoding):
        with pytest.raises(Unwritable):
            encoding.parts(episode_of(messages, tools))
        return
    trained = []
    for part in encoding.parts(episode_of(messages, tools)):
        encoded, shown = encoding.encode(part), messages[: len(wording.conversation(part))]
        text, wanted = encoding.tokenizer.decode(encoded.input_ids), stock_text(encoding, shown, tools).rstrip()
        # GLM's template leaves out the token that ends the last reply, which is the one that opens the next turn.
        assert text == wanted or (
            name.startswith("glm") and text.removeprefix(wanted) in ("<|user|>", "<|observation|>")
        )
        runs = groupby(zip(encoded.input_ids, encoded.roles, strict=True), key=lambda token: token[1])
        trained += [encoding.tokenizer.decode([id for id, _ in run]) for role, run in runs if role in WRITTEN]

    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    assert len(trained) == len(replies)
    for at in replies:
        alone, prompt = (
            stock_text(encoding, messages[: at + 1], tools, add_generation_prompt=ask) for ask in (False, True)
        )
        words = [word for word in OURS.findall(alone) if word in str(messages[at])]
        (loss,) = [each for each in trained if words[-1] in each]
        assert OURS.findall(loss) == words and loss.endswith(ENDS) and not THEIRS.search(loss)
        if alone.startswith(prompt):  # the loss then begins just where the model does
            assert (alone + "<|observation|>" if "tool_calls" in messages[at] else alone + "<|user|>").startswith(
                prompt.rstrip(" ") + loss
            )


@pytest.mark.parametrize("kind", ["one turn", "reasoning", "a last call"])
@pytest.mark.parametrize("name", sorted(set(FOR_TEXT) & set(MODELS_OWN)))
def test_a_model_that_writes_what_it_was_taught_is_right_and_one_with_another_word_is_wrong(name, kind):
    encoding, messages = encoding_of(name), CONVERSATIONS[kind]
    if kind == "a last call" and not can_write_calls(encoding):
        return
    encoding.begin_training()
    episode = episode_of(messages, TOOLS if kind == "a last call" else ())
    encoded, prompt = encoding.encode(episode), encoding.prompt(episode)
    assert prompt.input_ids == encoded.before(Role.ANSWER)
    taught = [id for id, role in zip(encoded.input_ids, encoded.roles, strict=True) if role == Role.ANSWER]
    raw = prompt.reply_start + encoding.decode(taught[:-1])

    def scores(reply):
        return is_right(episode, parse_reply(episode, reply)) or (
            episode.tools and encoding.writes_calls(episode, reply)
        )

    assert scores(raw) and not scores(re.sub(r"(ANSWER|PLACE)\d", "OTHER", raw))


@pytest.mark.parametrize("name", FOR_TEXT)
def test_two_calls_at_once_are_both_trained_on_or_are_refused(name):
    both = CALLS[0] | {"tool_calls": CALLS[0]["tool_calls"] + CALLS[1]["tool_calls"]}
    encoding, messages = encoding_of(name), [ASKED[0], both, RESULTS[0], RESULTS[1], REPLIES[0]]
    try:
        can_write = can_write_calls(encoding) and "PLACE1" in stock_text(encoding, messages, TOOLS)
    except Exception:
        can_write = False
    if can_write:
        encoded = encoding.encode(encoding.parts(episode_of(messages, TOOLS))[0])
        trained = [id for id, role in zip(encoded.input_ids, encoded.roles, strict=True) if role in WRITTEN]
        assert OURS.findall(encoding.tokenizer.decode(trained))[:2] == ["PLACE0", "PLACE1"]
    else:
        with pytest.raises(Unwritable):
            encoding.parts(episode_of(messages, TOOLS))


@pytest.mark.parametrize("name", FOR_IMAGES)
def test_a_template_that_takes_no_plain_text_is_refused(name):
    with pytest.raises(TaskDescError, match="Use prompt_format: plain"):
        encoding_of(name)


def test_the_manual_gives_the_counts():
    own = [name for name in MODELS_OWN if name not in FOR_IMAGES]
    with_calls = sum(can_write_calls(encoding_of(name)) for name in own)
    page = " ".join((ROOT / "docs/models.md").read_text().split())
    assert f"all {len(own)} text templates" in page and f"{with_calls} of them can write tool calls" in page
    assert all(f"`{name}`" in page for name in FOR_IMAGES)
