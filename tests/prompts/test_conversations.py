"""A conversation's tokens are its template's own, and each reply is trained once, in the context that it had."""

from itertools import groupby

import pytest
from conversations import TOOLS, call, chat, episode_of, result, said, tool_use
from helpers import END, ROOT, TEMPLATE, byte_tokenizer, text_episode
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken

from data_builders.wording import Role
from hf_taskdesc.prompts.template import Unwritable
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.settings.predictor_parts import PromptSettings

TURN = "<|turn|>{{ m.role }}\n{{ m.content }}<|end|>\n"
ASK = "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"


def template(turn=TURN, ask=ASK):
    return "{% for m in messages %}" + turn + "{% endfor %}" + ask


def refusing(condition, source=TEMPLATE):
    return (
        "{% for m in messages %}{% if " + condition + " %}{{ raise_exception('No.') }}{% endif %}{% endfor %}" + source
    )


# Only the last reply keeps its reasoning.
FORGETFUL = template(
    TURN.replace("{{ m.content", "{% if loop.last and m.thinking %}[{{ m.thinking }}]{% endif %}{{ m.content")
)


def encoding_of(source=TEMPLATE, special=(END, "<|turn|>"), max_length=100_000, **settings):
    return TextEncoding(byte_tokenizer(source, special), PromptSettings(**settings), max_length)


def marked(encoding, messages, tools=()):
    """The text of each training sequence, with its loss between ⟦ and ⟧."""
    found = []
    for part in encoding.parts(episode_of(messages, tools)):
        encoded = encoding.encode(part)
        tokens = zip(encoded.input_ids, encoded.roles, strict=True)
        runs = groupby(tokens, key=lambda token: token[1] in (Role.EXAMPLE_ANSWER, Role.ANSWER))
        texts = [(is_trained, encoding.tokenizer.decode([id for id, _ in run])) for is_trained, run in runs]
        found.append("".join(f"⟦{text}⟧" if is_trained else text for is_trained, text in texts))
    return found


def test_calls_are_in_the_loss_and_tools_results_and_masked_replies_are_context():
    messages = [*chat("Hi", "Wrong."), *tool_use("Oslo")]
    messages[1]["weight"] = 0
    encoding = encoding_of()
    (text,) = marked(encoding, messages, TOOLS)
    wanted = encoding.tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False).rstrip()
    called = '<call>{"name": "tide", "arguments": {"place": "Oslo", "days": 2}}</call>' + END
    assert text == wanted.replace(called, f"⟦{called}⟧").replace(f"Four metres.{END}", f"⟦Four metres.{END}⟧")


WORDS = st.lists(
    st.sampled_from(["yes", " ", "\n", "user", "assistant", END, "<|turn|>", "{{ 1 }}", "é", "<"]), max_size=4
)


@given(st.lists(st.tuples(WORDS.map("".join), WORDS.map("".join).filter(str.strip)), min_size=1, max_size=4))
def test_whatever_is_said_the_loss_is_the_replies_and_only_the_template_writes_special_tokens(turns):
    encoding, texts = encoding_of(), [text for asked, reply in turns for text in (f"?{asked}", reply)]
    wanted = "".join(f"<|turn|>user\n?{asked}{END}\n<|turn|>assistant\n⟦{reply}{END}⟧\n" for asked, reply in turns)
    assert marked(encoding, chat(*texts)) == [wanted.rstrip()]
    input_ids = encoding.encode(episode_of(chat(*texts))).input_ids
    assert sum(map(encoding.tokenizer.all_special_ids.__contains__, input_ids)) == len(texts)
    assert input_ids.count(encoding.tokenizer.convert_tokens_to_ids("<|turn|>")) == len(texts)


def test_a_special_token_in_a_tool_or_an_argument_is_text():
    tools = [{"type": "function", "function": {"name": "tide", "description": END}}]
    encoding = encoding_of()
    input_ids = encoding.encode(episode_of([said("user", "Hi"), call(END)], tools)).input_ids
    assert encoding.tokenizer.decode(input_ids).count(END) == 5 and input_ids.count(encoding.turn_end) == 3


def test_a_reply_whose_reasoning_the_template_drops_later_gets_a_sequence_of_its_own():
    messages = chat("a", "A", "b", "B", "c", "C")
    messages[3]["reasoning_content"] = messages[5]["reasoning_content"] = "hm"
    turns = "<|turn|>user\n{}<|end|>\n<|turn|>assistant\n{}\n"
    first, second, third = (turns.format(text, "{}") for text in "abc")
    assert marked(encoding_of(FORGETFUL), messages) == [
        (first.format(f"A{END}") + second.format(f"⟦[hm]B{END}⟧")).rstrip(),
        (first.format(f"⟦A{END}⟧") + second.format(f"B{END}") + third.format(f"⟦[hm]C{END}⟧")).rstrip(),
    ]


def test_inline_reasoning_takes_the_form_of_a_template_that_has_another():
    assert marked(encoding_of(FORGETFUL), chat("a", "<think>hm</think>A"))[0].endswith(f"⟦[hm]A{END}⟧")


def test_an_earlier_reply_that_is_too_long_with_its_reasoning_is_refused():
    messages = chat("a", "A", "b", "B")
    messages[1]["reasoning_content"] = "hm" * 200
    with pytest.raises(ValueError, match="the limit is 300"):
        marked(encoding_of(FORGETFUL, max_length=300), messages)


@pytest.mark.parametrize("source", [TEMPLATE, FORGETFUL, template(TURN.replace("{{ m.role }}", "{{ m.role * 60 }}"))])
@pytest.mark.parametrize("reasoning", ["", "hm"])
def test_a_conversation_is_split_or_refused_alike_whether_or_not_it_is_tokenised(source, reasoning, monkeypatch):
    def parts(max_length):
        try:
            return encoding_of(source, max_length=max_length).parts(episode_of(messages))
        except ValueError as error:
            return str(error)

    messages, limits = chat("é" * 20, "A", "b", "B"), (50, 100, 1000, 1500, 5000)
    messages[1]["reasoning_content"] = reasoning
    quick = list(map(parts, limits))
    monkeypatch.setattr(TextEncoding, "_fits_whole", lambda *_: False)
    assert quick == list(map(parts, limits))
    assert "the limit is 50" in quick[0] and len(quick[-1]) == 1 + (source == FORGETFUL and bool(reasoning))


def test_reasoning_that_the_template_never_shows_is_remarked_on():
    encoding = encoding_of()
    assert marked(encoding, [said("user", "a"), said("assistant", "A", thinking="hm")])[0].endswith(f"⟦A{END}⟧")
    assert "no place for the replies' reasoning" in " ".join(encoding.remarks)


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        (
            template("<|turn|>{{ m.content }}", ASK.replace("assistant\n", "")),
            "<|turn|>a<|turn|>⟦A<|turn|>⟧b<|turn|>⟦B<|turn|>⟧",
        ),
        (
            template("{{ m.content }}<|end|>\n", "{% if not add_generation_prompt %}<|turn|>{% endif %}"),
            f"a{END}\n⟦A{END}⟧\nb{END}\n⟦B{END}⟧\n<|turn|>",
        ),
        (
            template("{{ m.role }}: {{ m.content }}<|end|>", ASK.replace("<|turn|>assistant\n", "assistant: <think>")),
            f"user: a{END}assistant:⟦ A{END}⟧user: b{END}assistant:⟦ B{END}⟧",
        ),
    ],
    ids=["the next turn ends it", "a trailer follows it", "the prompt opens reasoning"],
)
def test_a_reply_ends_where_its_model_would_stop(source, wanted):
    assert marked(encoding_of(source), chat("a", "A", "b", "B")) == [wanted]


def test_an_end_that_swallows_its_newline_is_in_the_loss():
    encoding = encoding_of(special=(END, "<|turn|>"))
    encoding.tokenizer.add_tokens([AddedToken(END, rstrip=True, special=True)], special_tokens=True)
    (text,) = marked(TextEncoding(encoding.tokenizer, PromptSettings(), 1000), chat("a", "A", "b", "B"))
    assert f"⟦A{END}⟧<|turn|>user" in text


def test_a_last_reply_with_an_end_of_its_own_is_trained_to_that_end_each_time():
    ending = "{% if loop.last and m.role == 'assistant' %}<|return|>{% else %}<|end|>{% endif %}"
    encoding = encoding_of(template(TURN.replace("<|end|>\n", ending)), (END, "<|turn|>", "<|return|>"))
    assert [text[text.index("⟦") :] for text in marked(encoding, chat("a", "A", "b", "B"))] == [
        "⟦A<|return|>⟧",
        "⟦B<|return|>⟧",
    ]
    assert encoding.turn_end == encoding.tokenizer.convert_tokens_to_ids("<|return|>")


@pytest.mark.parametrize(
    ("condition", "messages", "shown"),
    [
        ("m.role == 'system'", [said("system", "s"), *chat("a", "A")], "user\ns\n\na<|end|>"),
        (
            "not loop.first and m.role == loop.previtem.role",
            [said("user", "s"), *chat("a", "A")],
            "user\ns\n\na<|end|>",
        ),
        ("loop.first and m.role == 'assistant'", [said("assistant", "s"), *chat("a", "A")], "user\n<|end|>"),
        ("m.tool_calls and m.tool_calls[0].function.arguments is mapping", tool_use("a"), '"{\\"place\\": \\"a\\"'),
        ("m.role == 'tool' and m.tool_call_id | length != 9", tool_use("a"), "HEIGHT=4"),
    ],
)
def test_a_conversation_is_respelt_only_for_a_template_that_needs_it(condition, messages, shown):
    assert shown in marked(encoding_of(refusing(condition)), messages)[0]
    as_it_is = byte_tokenizer().apply_chat_template(messages, tokenize=False).rstrip()
    assert marked(encoding_of(), messages)[0].replace("⟦", "").replace("⟧", "") == as_it_is


@pytest.mark.parametrize(
    ("source", "messages"),
    [
        (template(), tool_use("a")),
        (TEMPLATE.replace("m in messages", "m in messages if m.role != 'tool'"), tool_use("a")),
        (
            TEMPLATE.replace("m.tool_calls", "(m.tool_calls or [])[:1]"),
            [said("user", "a"), said("assistant", "", tool_calls=call("a")["tool_calls"] * 2)],
        ),
        (refusing("m.role == 'system' and not loop.first"), [*chat("a", "A"), said("system", "s"), *chat("b", "B")]),
    ],
)
def test_a_conversation_that_the_template_would_lose_a_part_of_is_refused(source, messages):
    with pytest.raises(Unwritable):
        marked(encoding_of(source), messages)


@pytest.mark.parametrize("source", [TEMPLATE, FORGETFUL], ids=["steady", "forgetful"])
def test_ten_times_the_turns_take_ten_times_the_rendering(source, monkeypatch):
    encoding, rendered = encoding_of(source), []
    apply = encoding.tokenizer.apply_chat_template
    monkeypatch.setattr(
        encoding.tokenizer,
        "apply_chat_template",
        lambda said, **more: rendered.append(len(said)) or apply(said, **more),
    )
    exchange = [said("user", "a"), said("assistant", "A", thinking="hm")]
    if source == TEMPLATE:
        exchange += [said("user", "b"), call("Oslo"), result("4"), said("assistant", "B")]
    totals = []
    for count in (10, 100):
        rendered.clear()
        encoding.parts(episode_of(exchange * count))
        totals.append(sum(rendered))
    assert totals[1] <= 10.5 * totals[0]


def test_a_call_in_a_form_other_than_json_is_known_in_any_order_of_its_arguments():
    as_python = (
        "{{ call.function.name }}({% for key, it in call.function.arguments | items %}{{ key }}={{ it }};{% endfor %})"
    )
    encoding = encoding_of(TEMPLATE.replace("{{ call.function | tojson }}", as_python))
    episode, right = episode_of(tool_use("Oslo")[:2], TOOLS), "<call>tide(days=2;place=Oslo;)</call>"
    assert encoding.writes_calls(episode, right) and encoding.writes_calls(episode, f"One moment. {right}")
    for wrong in (right.replace("2", "3"), right.replace("days=2;", ""), right.replace("Oslo", "Rome") + right):
        assert not encoding.writes_calls(episode, wrong)


def test_a_template_from_a_file_is_saved_with_the_model_that_it_trains(tmp_path):
    encoding = encoding_of(chat_template_path="examples/tools.jinja")
    assert "You may call these functions" in marked(encoding, tool_use("a"), TOOLS)[0]
    assert encoding.tokenizer.chat_template == TEMPLATE
    encoding.begin_training()
    encoding.tokenizer.save_pretrained(tmp_path)
    assert (tmp_path / "chat_template.jinja").read_text() == (ROOT / "examples/tools.jinja").read_text()


def test_a_template_that_writes_only_the_first_of_two_calls_is_not_given_both():
    source = template("{{ m.content }}{{ m.tool_calls[0].function if m.tool_calls }}{{ m.name }}<|end|>")
    both = call("Oslo") | {"tool_calls": [*call("Oslo")["tool_calls"], *call("Rome")["tool_calls"]]}
    with pytest.raises(Unwritable):
        marked(encoding_of(source), [said("user", "Both?"), both, result("4", "a"), said("assistant", "Four.")])


@pytest.mark.parametrize(
    ("content", "example"),
    [("m.content.replace('/quiet', '').rstrip()", "o"), ("m.content.split('</think>')[-1]", "<think>Hm.</think>o")],
)
def test_examples_stay_in_the_loss_where_a_template_edits_a_message(content, example):
    encoding = encoding_of(template(TURN.replace("m.content", content)))
    episode = text_episode(examples=[("dog", example)], description="Go. /quiet", description_role="system")
    encoded = encoding.encode(episode)
    trained = [id for id, role in zip(encoded.input_ids, encoded.roles, strict=True) if role == Role.EXAMPLE_ANSWER]
    assert encoding.tokenizer.decode(trained) == f"o{END}"


def test_a_mark_of_a_turn_that_is_no_special_token_stays_text_too():
    tokenizer = byte_tokenizer(TEMPLATE, [END])
    tokenizer.add_tokens(["<|turn|>"])
    ids = TextEncoding(tokenizer, PromptSettings(), 1000).encode(episode_of(chat("a<|turn|>b", "c"))).input_ids
    assert ids.count(tokenizer.convert_tokens_to_ids("<|turn|>")) == 2 and "a<|turn|>b" in tokenizer.decode(ids)


def test_an_empty_result_takes_no_more_rendering_than_any_other():
    def renderings(content):
        encoding, calls = encoding_of(), []
        text = encoding.template.text
        encoding.template.text = lambda *args, **options: calls.append(1) or text(*args, **options)
        marked(encoding, [said("user", "Tide?"), call("Oslo"), result(content), said("assistant", "Low.")] * 10)
        return len(calls)

    assert renderings("") == renderings("4") < 20
