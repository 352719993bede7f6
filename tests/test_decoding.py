import random

import pytest
import torch
from helpers import SMOL, text_episode
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from hf_taskdesc.evaluation import decoding
from hf_taskdesc.evaluation.choose import predictor_for
from hf_taskdesc.evaluation.replies import cites_example, parse_reply
from hf_taskdesc.settings import EndpointSettings, ModelSettings, PromptSettings


@pytest.mark.parametrize("name", ["tiny_gpt2", "tiny_llama"])
@torch.no_grad()
def test_a_prompt_scores_and_goes_on_the_same_alone_and_in_a_padded_batch(name, request):
    model = AutoModelForCausalLM.from_pretrained(request.getfixturevalue(name))
    rng = random.Random(0)

    def tokens(length):
        return [rng.randrange(100, 1000) for _ in range(length)]

    prefixes = [tokens(70), tokens(90), []]
    prompts = [prefix + tokens(length) for prefix in prefixes for length in (1, 9, 4, 2, 6)]
    candidates = [tokens(1), tokens(3), tokens(2)]
    assert sorted(shared for shared, _ in decoding.share_prefixes(prompts)) == [0, 70, 90]

    for rows, state in decoding.read_prompts(model, prompts, 4):
        scores = decoding.score(model, state, [candidates] * len(rows))
        replies = decoding.generate(model, rows, state, lambda row, reply: len(reply) > row % 4)
        for row, found in zip(rows, scores, strict=True):
            prompt = prompts[row]
            for candidate, score in zip(candidates, found, strict=True):
                logits = model(torch.tensor([prompt + candidate[:-1]]), logits_to_keep=len(candidate)).logits[0]
                expected = logits.log_softmax(-1)[range(len(candidate)), candidate].sum()
                assert score.item() == pytest.approx(expected.item(), abs=1e-3)
            alone = model.generate(torch.tensor([prompt]), max_new_tokens=row % 4 + 1, do_sample=False)
            assert replies[row] == alone[0, len(prompt) :].tolist()


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=5), max_size=40))
def test_every_prompt_is_in_one_group_and_has_its_prefix(shapes):
    prompts = [[token for token in shape for _ in range(40)] for shape in shapes]
    groups = decoding.share_prefixes(prompts)
    assert sorted(index for _, members in groups for index in members) == list(range(len(prompts)))
    for shared, members in groups:
        assert len({tuple(prompts[index][:shared]) for index in members}) == 1
        assert all(len(prompts[index]) > shared for index in members)


def test_a_batch_ends_where_padding_would_cost_more_than_another_pass():
    prompts = [[0] * length for length in (90, 10, 11, 12, 13, 95)]
    assert decoding.by_length(list(range(6)), prompts, 3, 20) == [[1, 2, 3], [4], [0, 5]]
    assert decoding.by_length(list(range(6)), prompts, 3, 999) == [[1, 2, 3], [4, 0, 5]]


@pytest.mark.parametrize("method", ["generate", "rank"])
def test_a_real_model_copies_and_1_does_not_match_10(method):
    prompt = PromptSettings(eval_method=method, prompt_format="plain")
    predictor = predictor_for(ModelSettings(model_name_or_path=SMOL), prompt, EndpointSettings(), 4)
    shown = [(text, text) for text in ("7", "25", "3", "16")]
    options = {"description": "Copy the input.", "choices": ["1", "10", "100"]}
    episodes = [text_episode(query, "1", shown, **options) for query in ("1", "10", "100")]
    found = dict(predictor.predict(episodes))
    assert [found[row].answer for row in range(3)] == ["1", "10", "100"]
    assert [found[row].is_correct(episodes[row]) for row in range(3)] == [True, False, False]


NUMBERS = text_episode("1 2", "10", [("3 4", "7")], choices=map(str, range(11))) | {"window": [], "op": "+"}


@pytest.mark.parametrize(
    ("episode", "raw", "answer"),
    [
        (text_episode(), " a\nInput: x", "a"),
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
    prediction = parse_reply(NUMBERS, raw, "explanation")
    assert (prediction.answer, prediction.task, prediction.cites_example) == ("10", "2 3 +", True)
    assert parse_reply(NUMBERS, "a = ?, b = ?, answer = ?", "explanation").status == "unparsed"
    assert cites_example(NUMBERS, "(a*3 + b*4) mod 11 = 7")
    assert not cites_example(NUMBERS, "a is 7, b is 4 and the answer is 3. Also 34 and 17.")
