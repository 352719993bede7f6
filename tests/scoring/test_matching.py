"""Reading a reply and scoring it."""

from dataclasses import replace

import pytest
from helpers import text_episode
from hypothesis import given
from hypothesis import strategies as st

from hf_taskdesc.scoring import scorers
from hf_taskdesc.scoring.labels import label_set, scoring_warnings
from hf_taskdesc.scoring.replies import needs_more_tokens, parse_reply
from hf_taskdesc.synthetic.family import FindCoefficients, cites_example

LENIENT = ("normalised", "word_set", "contains")


def is_right(reply, answer, scoring="normalised", labels=()):
    episode = text_episode(answer=answer, scoring=scoring, label_set=labels)
    return scorers.is_right(episode, parse_reply(episode, reply))


@pytest.mark.parametrize("scoring", ["normalised", "word_set"])
@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        *(("C", "C#"), ("C", "C++"), ("A", "A-"), ("50", "50%"), ("x", "-x"), ("$5", "-$5"), ("–5", "5")),
        *(("x/y", "x*y"), ("2+(3*4)", "(2+3)*4"), ("(0, 1]", "[0, 1)"), ("a = b", "a != b"), ("102", "10²")),
        *((">", "> }"), ("( )", "[ ]"), ("1.5", "15"), ("1,5", "15"), ("5", ".5"), ("5", "5!"), ("x y", "x-y")),
        *(("init", "__init__"), ("f(x)", "f'(x)"), ("dogs", "dogs'"), ("5'", '5"'), (":)", ":("), (":)", ";)")),
        *(("x[1:]", "x[:1]"), ("[1]", "(1)"), ("H2O", "H₂O"), ("resume", "résumé"), ("कम", "काम"), ("👍", "👎")),
        *(("a b", "a_b"), ("user", "@user"), ("a*b*c", "abc"), ("上海", "海上"), ("?", "!"), ("$5", "€5")),
        *(("cd", "cd .."), ("xy 1", "xy-1"), ("1, 5", "1,5"), ("a b c", "a ? b : c")),
    ],
)
def test_different_answers_are_told_apart(reply, answer, scoring):
    assert not is_right(reply, answer, scoring)


@pytest.mark.parametrize("scoring", LENIENT)
@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        *(("Went.", "went"), ("`went`", "went"), ("**went**", "went"), ('"went"', "went"), ("$D$", "D")),
        *(("\\boxed{4}", "4"), ("$\\boxed{\\text{yes}}$.", "yes"), ("\\boxed{\\frac{1}{2}}", "\\frac{1}{2}")),
        *(("−5", "-5"), ("hello world", "Hello, world!"), ("ninety four", "ninety-four"), ("don’t", "don't")),
        *(("**Output:** went", "went"), ("**Answer: went**", "went"), ("```\nwent\n```", "went")),
        *(("Let me see.\n</think>\n\ndry", "dry"), ("<think>wet?</think>\ndry", "dry")),
        ("<|channel|>analysis<|message|>Wet?<|channel|>final<|message|>dry", "dry"),
        *(("GRANT TO USER: bob", "GRANT TO USER: bob"), ("Output: 3", "Output: 3"), ("B", "(B)"), ("(B)", "B")),
        *(("\\boxed{50\\%}", "50%"), ("- went", "went"), ('{"b":2,"a":1}', '{"a": 1, "b": 2}'), ("(1,2)", "(1, 2)")),
        *(("[1,2]", "[1, 2]"), ("a+b", "a + b"), ("猫。", "猫"), ("ＡＢＣ", "abc"), ("Bonjour !", "bonjour")),
        *(('{\n  "name":"Bo"\n}', '{"name": "Bo"}'), ("**New** York", "New York"), ("He said hi", 'He said "hi".')),
    ],
)
def test_the_same_answer_is_recognised(reply, answer, scoring):
    assert is_right(reply, answer, scoring)


SPAM, OPTIONS, TOPICS = ["spam", "not spam"], ["(A)", "(B)"], ["billing", "technical", "account"]


@pytest.mark.parametrize(
    ("reply", "answer", "labels", "right"),
    [
        ("答案是猫。", "猫", [], True),
        ("答案是9。", "9", [], True),
        ("It comes to 7,250.", "7250", [], True),
        ("It is 7250.00", "7250", [], True),
        ("It is $7, or 7cm.", "7", [], True),
        ("The cat's bowl", "cat", [], True),
        ("So it is **C#**.", "C#", [], True),
        ("It is −7.", "7", [], False),
        ("It is -$7.", "7", [], False),
        ("It is 7/8, or 7².", "7", [], False),
        ("I would use C#.", "C", [], False),
        ("not_entailment", "entailment", [], False),
        ("It is non-toxic.", "toxic", [], False),
        ("Maybe dry.\n</think>\n\nwet", "dry", [], False),
        ("<think>Maybe dry.", "dry", [], False),
        ("This is not spam.", "spam", SPAM, False),
        ("not spam", "spam", SPAM, False),
        ("This is not spam.", "not spam", SPAM, True),
        ("This is **not** spam.", "not spam", SPAM, True),
        ("billing, technical, account", "billing", TOPICS, False),
        ("It is not about the account. Answer: billing", "billing", TOPICS, True),
        ("It is not about the account. Answer: billing", "account", TOPICS, False),
        ("It is a close call, but (B).", "(A)", OPTIONS, False),
        ("It is a close call, but (B).", "(B)", OPTIONS, True),
        ("The answer is A since it fits.", "(A)", OPTIONS, True),
        ("Option A fits best.", "(A)", OPTIONS, True),
        ('B, because it is a "cat".', "(B)", OPTIONS, True),
        ("I'd say B.", "B", [*"ABCD"], True),
        ("I'd rather not say.", "D", [*"ABCD"], False),
        ("I won't answer", "won", [], False),
        ("Answer: Yes\nThere is no other reading.", "yes", ["yes", "no"], True),
        ("Yes, there is no doubt.", "yes", ["yes", "no"], True),
        ("Yes, or no.", "yes", ["yes", "no"], False),
        ("Answer: billing, technical, account", "billing", TOPICS, False),
        ("The answer is not spam.", "not spam", SPAM, True),
        ("7 + 5 = 12, so the answer is 12.", "7", [], False),
        ("7 + 5 = 12, so the answer is 12.", "12", [], True),
        ("It is \\frac{1}{2}, \\sqrt{2}, $10^{2}$ or 2π.", "2", [], False),
        ("So \\boxed{1{,}000}", "1000", [], True),
        ("The example has Output: 7. So here it is 4.", "4", [], True),
        ("It is $12/month.", "12", [], True),
        ("not spam\n" * 3000, "not spam", SPAM, True),
        ("A close call, but I think A is best.", "(A)", OPTIONS, True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_a_sentence_contains(reply, answer, labels, right):
    assert is_right(reply, answer, "contains", labels) == right


ATOMS = st.sampled_from(["x", "n", "went", "Zoë", "7", "42", "3.5", "猫", "кот"])
OPERATORS = ["+", "-", "*", "/", "^", "=", "!=", "<", ">", "<=", "%", "&", "|", "#", "@", "_", "→"]
FORMS = ["{}", "-{}", "{}#", "{}%", "${}", "[{}]", "<{}>", "f({})", "{}²", "{}++", "~{}"]
WRAPPERS = ['"{}"', "“{}”", "'{}'", "`{}`", "**{}**", "*{}*", "${}$", "\\boxed{{{}}}", "\\({}\\)", "{}.", " {} "]
FRAMES = ["{}", "Output: {}", "**Answer:** {}", "```text\n{}\n```", "<think>No.</think>\n{}", "{}\nInput: more"]


@given(ATOMS, st.sampled_from(FORMS), st.lists(st.sampled_from(WRAPPERS), max_size=3, unique=True), st.data())
def test_wrapping_a_right_answer_never_makes_it_wrong(atom, form, wrappers, data):
    reply = answer = form.format(atom) + data.draw(st.sampled_from(["", *(f"{mark}y" for mark in OPERATORS)]))
    for wrapper in [*wrappers, data.draw(st.sampled_from(FRAMES))]:
        reply = wrapper.format(reply)
    assert all(is_right(reply, answer, scoring) for scoring in LENIENT)


@given(ATOMS, st.permutations(FORMS), st.permutations(OPERATORS), st.sampled_from(WRAPPERS), st.sampled_from(FRAMES))
def test_changing_a_symbol_always_makes_it_wrong(atom, forms, operators, wrapper, frame):
    for changed, answer in ([form.format(atom) for form in forms[:2]], [f"{atom}{mark}y" for mark in operators[:2]]):
        reply = frame.format(wrapper.format(changed))
        assert not any(is_right(reply, answer, scoring) for scoring in ("exact", "normalised", "word_set"))
    assert not is_right(f"It is {wrapper.format(changed)}", answer, "contains")


NUMBERS = text_episode("1 2", "10", [("3 4", "7")], choices=list(map(str, range(11))), metadata={"op": "+"})
EXPLAINED, SOLVED = (replace(NUMBERS, worked=FindCoefficients(explains)) for explains in (True, False))


@pytest.mark.parametrize(
    ("episode", "raw", "answer"),
    [
        (text_episode(), " a\nInput: x", "a"),
        (text_episode(), " a USER: Input: x", "a"),
        (text_episode(), "<think>\nc, a</think>\n\nOutput: a\nBecause", "a"),
        (text_episode(), "\nInput: x", None),
        (text_episode(), "  ", None),
        (text_episode(answer="a\nb"), "a\nb\nInput: x", "a\nb"),
        (NUMBERS, "10.", "10"),
        (NUMBERS, "It is 10", "10"),
        (NUMBERS, "3 + 7, so the answer is **10**.", "10"),
        (NUMBERS, "1 or 10", None),
        (NUMBERS, "110", None),
        (NUMBERS, "I cannot tell.", None),
    ],
)
def test_replies_are_parsed_or_counted_as_unparsed(episode, raw, answer):
    prediction = parse_reply(episode, raw)
    assert (prediction.answer, prediction.status, prediction.raw) == (answer, "ok" if answer else "unparsed", raw)


def test_a_worked_reply_gives_its_last_task_and_answer():
    raw = "Try a = 1 and b = 1.\nInput: 3 4 gives 7.\n**a = 2, b = 3, answer = 10**"
    prediction = parse_reply(EXPLAINED, raw)
    assert (prediction.answer, prediction.task, prediction.cites_example) == ("10", "2 3 +", True)
    assert parse_reply(EXPLAINED, "a = 2 b = 3 answer = 4. Check: 3a + b = 9").task == "2 3 +"
    assert parse_reply(EXPLAINED, "a = ?, b = ?, answer = ?").status == "unparsed"
    assert cites_example(NUMBERS, "(a*3 + b*4) mod 11 = 7")
    assert not cites_example(NUMBERS, "a is 7, b is 4 and the answer is 3. Also 34 and 17.")


def test_in_json_a_number_is_not_its_text():
    assert not is_right('{"a": 1}', '{"a": "1"}')


@pytest.mark.parametrize(
    "ending",
    [
        *("\\text{answer} = 4", "answer = \\boxed{4}", "\\(\\mathbf{answer} = 4\\)", "So: $\\boxed{4}$", "answer &= 4"),
        *("There the answer is 7. Here we get $\\boxed{4}$", "answer = 15 mod 11 = 4", "answer = 2*3 + 9 = 15 ≡ 4"),
        *("\\boxed{r = 4}", "The answer is r = 4", "**Final Answer**\n\n4", "answer = 4 because 2 + 2 = 5 - 1"),
    ],
)
def test_a_worked_reply_may_end_in_latex(ending):
    assert parse_reply(SOLVED, f"One example has Output: 7.\n{ending}").answer == "4"


@pytest.mark.parametrize(
    ("scoring", "start", "status"),
    [
        ("normalised", "went\nbecause", "ok"),
        ("normalised", "went", "ok"),
        ("normalised", "goes and", "ok"),
        ("normalised", "**wen", "cut_off"),
        ("normalised", "**Outp", "cut_off"),
        ("normalised", "```", "cut_off"),
        ("normalised", "<think>went\n", "cut_off"),
        ("contains", "Let me see. The verb", "cut_off"),
        ("contains", "It is went.\nInput: eat", "ok"),
    ],
)
def test_a_cut_reply_is_scored_only_if_its_start_decides(scoring, start, status):
    assert parse_reply(text_episode(answer="went", scoring=scoring), start, was_cut=True).status == status


def test_a_cut_reply_that_may_be_a_longer_choice_or_unmarked_reasoning_is_not_trusted():
    assert parse_reply(replace(NUMBERS, answers=["1"]), "1", was_cut=True).status == "cut_off"
    asked_again = [needs_more_tokens(text_episode(), "Let me see.\nThe", thinks) for thinks in (True, False)]
    assert asked_again == [True, False]


def test_only_recurring_words_are_labels():
    assert label_set([["yes"], ["no"]] * 3) == ["no", "yes"]
    assert label_set([["1"], ["2"]] * 3) == label_set([["went"], ["said"], ["was"]]) == []


def test_a_scoring_that_flatters_is_named():
    (equated,) = scoring_warnings([("a", ["Polish"]), ("b", ["polish"])], "normalised")
    (echoed,) = scoring_warnings([("cat", ["hat", "cat"]), ("dog", ["log", "dog"])], "exact")
    assert "'polish' for 'Polish'" in equated and "Echoing the input would score 1.00" in echoed
    assert not scoring_warnings([("a", ["Yes", "yes"]), ("b", ["yes"]), ("e", ["C#"]), ("d", ["C"])], "normalised")
