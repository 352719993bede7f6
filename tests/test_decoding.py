import pytest
from helpers import SMOL, predictor_of, text_episode
from hypothesis import given
from hypothesis import strategies as st

from hf_taskdesc.predictors import decoding
from hf_taskdesc.scoring.scorers import is_right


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
    predictor = predictor_of(model_name_or_path=SMOL, eval_method=method, prompt_format="plain")
    shown = [(text, text) for text in ("7", "25", "3", "16")]
    options = {"description": "Copy the input.", "choices": ["1", "10", "100"]}
    episodes = [text_episode(query, "1", shown, **options) for query in ("1", "10", "100")]
    found = dict(predictor.predict(episodes))
    assert [found[row].answer for row in range(3)] == ["1", "10", "100"]
    assert [is_right(episodes[row], found[row]) for row in range(3)] == [True, False, False]
    assert found[0].answer_logprob > -1 > max(found[1].answer_logprob, found[2].answer_logprob)
