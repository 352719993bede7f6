import pandas as pd
import pytest
import torch
from helpers import SMOL, predictor_of, text_episode
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_taskdesc import run_eval
from hf_taskdesc.predictors.decoding import by_length, read, share_prefixes
from hf_taskdesc.scoring.scorers import is_right


@given(st.lists(st.lists(st.integers(0, 1), min_size=1, max_size=5), max_size=40))
def test_every_prompt_is_in_one_group_and_has_its_prefix(shapes):
    prompts = [[token for token in shape for _ in range(40)] for shape in shapes]
    groups = share_prefixes(prompts)
    assert sorted(index for _, members in groups for index in members) == list(range(len(prompts)))
    for shared, members in groups:
        assert len({tuple(prompts[index][:shared]) for index in members}) == 1
        assert all(len(prompts[index]) > shared for index in members)


def test_a_batch_ends_where_padding_would_cost_more_than_another_pass():
    prompts = [[0] * length for length in (90, 10, 11, 12, 13, 95)]
    sizes = dict.fromkeys(range(6), 3)
    assert by_length(sizes, prompts, 20) == [[1, 2, 3], [4], [0, 5]]
    assert by_length(sizes, prompts, 999) == [[1, 2, 3], [4, 0, 5]]
    assert by_length(sizes | {2: 1}, prompts, 999) == [[1], [2], [3, 4, 0], [5]]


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


@pytest.mark.parametrize("settings", [{"eval_method": "generate"}, {"eval_method": "rank"}, {"penalty": 1.5}])
def test_a_run_records_the_models_own_log_probability_of_the_answer_and_its_end(settings, tiny_llama, tmp_path):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(tiny_llama), AutoTokenizer.from_pretrained(tiny_llama)
    model.generation_config.repetition_penalty = settings.get("penalty", 1.0)  # which takes the plain path
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    rows = [{"query": "cat", "answers": ["a small animal", "pet"], "choices": ["pet", "a small animal"]}]
    options = {"eval_method": settings.get("eval_method", "generate"), "shots": 0, "max_new_tokens": 2}
    run_eval(dataset=rows, model_name_or_path=tmp_path / "model", output_dir=tmp_path / "out", **options)

    chat = [{"role": "user", "content": "Input: cat"}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    answer = tokenizer.encode("a small animal<|im_end|>")
    logits = model(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
    expected = logits.log_softmax(-1)[range(len(answer)), answer].sum().item()
    (recorded,) = pd.read_parquet(tmp_path / "out/predictions.parquet")["answer_logprob"]
    assert recorded == pytest.approx(expected, abs=1e-3)


def test_a_frozen_head_is_given_contiguous_states_since_torch_would_otherwise_copy_it_for_each_row(tiny_llama):
    model, given_states = AutoModelForCausalLM.from_pretrained(tiny_llama).requires_grad_(False), []
    model.lm_head.register_forward_pre_hook(lambda _, inputs: given_states.append(inputs[0]))
    read(model, None, [[5, 6, 7, 8], [9, 8, 7, 6]], keep=2)
    assert [(states.shape[:2], states.is_contiguous()) for states in given_states] == [((2, 2), True)]
