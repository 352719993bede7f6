"""Any causal model is scored as its own `generate` and forward pass would score it."""

import random
from dataclasses import replace

import pytest
import torch
from helpers import text_episode
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from hf_taskdesc import TaskDescError, run_attention, run_train
from hf_taskdesc.predictors import decoding, exactness
from hf_taskdesc.predictors.decoding import share_prefixes
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.predictors.pool import Pool
from hf_taskdesc.prompts.encoding import Prompt
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.prompts.words import word_tokenizer
from hf_taskdesc.settings.predictor_parts import PromptSettings
from hf_taskdesc.synthetic.tokens import PaperTokens

SIZES = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2}
SIZES |= {"max_position_embeddings": 108}  # enough for each prompt and its reply, but not for a pack
SIZES |= {"initializer_range": 0.3, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 16, "mamba_n_groups": 1}
LINEAR = {"linear_key_head_dim": 8, "linear_value_head_dim": 8, "linear_num_key_heads": 2, "linear_num_value_heads": 2}
NEEDS = {
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "num_layers": 2},
    "gptj": {"rotary_dim": 4},
    "gpt_bigcode": {"num_key_value_heads": 1},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.3},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_5_text": {"layer_types": ["linear_attention", "full_attention"], **LINEAR},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "num_local_experts": 2, **MAMBA},
    "falcon_h1": {"mamba_d_ssm": 64, **MAMBA},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 24},
}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4, "rope_theta": 1e4}
WINDOWED = ("gpt_neo", "mistral", "gemma2", "gemma3_text")  # by default
CASES = [
    *((name, {}, "shared") for name in exactness.ARCHITECTURES if name != "gpt_neo"),
    ("gpt_neo", {"max_position_embeddings": 256}, "shared"),
    *((name, {}, "packed") for name in exactness.ARCHITECTURES if name not in WINDOWED),
    *((name, {"attn_implementation": "eager"}, "packed") for name in ("gpt2", "llama")),
    *((name, {"sliding_window": 24}, "alone") for name in ("mistral", "gemma2", "gemma3_text", "starcoder2")),
    ("gpt_neo", {"window_size": 24}, "alone"),
    ("gpt_neo", {}, "alone"),
    ("mixtral", {"output_router_logits": True}, "plain"),
    ("llama", {"lora": {}}, "packed"),
    ("llama", {"lora": {"alora_invocation_tokens": [7]}}, "plain"),
    ("phi3", {"rope_parameters": LONGROPE, "original_max_position_embeddings": 80}, "plain"),
    *((name, {}, "plain") for name in ("lfm2", "qwen3_5_text", "mamba", "granitemoehybrid", "falcon_h1")),
    *((name, {}, "plain") for name in ("gpt_oss", "bloom", "mpt", "gemma3")),
]


def tiny_model(name, lora=None, **options):
    torch.manual_seed(0)
    options = SIZES | NEEDS.get(name, {}) | options
    if name == "gemma3":  # its window is in `text_config`
        vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
        options = {"text_config": options | {"sliding_window": 24}, "vision_config": vision}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **options))
    if lora is not None:
        model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **lora))
    return model.eval()


def predictor_of(model, batch_size=4):
    tokenizer = word_tokenizer(["<unk>", "<eos>", *(f"w{number}" for number in range(62))], "plain")
    return LocalPredictor(model, TextEncoding(tokenizer, PromptSettings(), 256), batch_size)


def prompts_with_shared_prefixes():
    rng = random.Random(0)

    def tokens(length):
        return [rng.randrange(2, 64) for _ in range(length)]

    prompts = [prefix + tokens(length) for prefix in (tokens(70), tokens(90), []) for length in (1, 9, 4, 6)]
    assert sorted(shared for shared, _ in share_prefixes(prompts)) == [0, 70, 90]
    return [Prompt(ids, 4 + row % 3, [tokens(1), tokens(4), tokens(2)]) for row, ids in enumerate(prompts)]


def own_reply(model, prompt):
    input_ids = torch.tensor([prompt.input_ids])
    options = {"attention_mask": torch.ones_like(input_ids), "max_new_tokens": prompt.reply_length, "do_sample": False}
    return model.generate(input_ids, **options)[0, input_ids.shape[1] :].tolist()


def replies_from_a_pool(model, prompts, expected):
    drafts = [prompt.answer for prompt in prompts]
    batches = decoding.read_prompts(model, [prompt.input_ids for prompt in prompts], 4, drafts, room=6)
    found = decoding.generate(model, batches, lambda row, tokens: len(tokens) == len(expected[row]), drafts, 1, 99)
    return {row: reply.tokens for row, reply in found}


def own_logprob(model, input_ids, continuation):
    logits = model(torch.tensor([input_ids + continuation[:-1]])).logits[0, -len(continuation) :]
    return logits.log_softmax(-1)[range(len(continuation)), continuation].sum().item()


@pytest.mark.parametrize(("name", "options", "path"), CASES, ids=[f"{name}-{path}" for name, _, path in CASES])
@torch.no_grad()
def test_replies_and_log_probabilities_are_the_models_own(name, options, path, monkeypatch):
    model, prompts = tiny_model(name, **options), prompts_with_shared_prefixes()
    predictor, episodes = predictor_of(model), [text_episode()] * len(prompts)
    expected_replies = [own_reply(model, prompt) for prompt in prompts]
    # Right answers that the reply follows not at all, in part or wholly, and one prompt in four without any.
    answers = [[[], [5, 6, 7], [*reply[:2], 9, 9], reply[:3]][row % 4] for row, reply in enumerate(expected_replies)]
    prompts = [replace(prompt, answer=answer) for prompt, answer in zip(prompts, answers, strict=True)]
    assert predictor.is_exact == (path != "plain")
    states, read = [], decoding.read
    monkeypatch.setattr(decoding, "read", lambda *given, **named: states.append(read(*given, **named)) or states[-1])
    monkeypatch.setattr(decoding, "_MOST_ACTIVATIONS", 4 * 5 * 32)  # four rows are read five positions at a time
    if path == "shared" and name not in WINDOWED:
        monkeypatch.setattr(decoding, "_MOST_PACKED", 0)

    replies, scores = dict(predictor.replies(episodes, prompts)), dict(predictor.logprobs(episodes, prompts))
    assert max((len(state.mask) for state in states), default=0) == {"alone": 1, "plain": 0}.get(path, 4)
    assert any(state.packed for state in states) == (path == "packed")
    if path in ("shared", "packed"):
        assert replies_from_a_pool(model, prompts, expected_replies) == dict(enumerate(expected_replies))
    for row, prompt in enumerate(prompts):
        assert replies[row].tokens == expected_replies[row]
        drafted = pytest.approx(own_logprob(model, prompt.input_ids, prompt.answer or [0]), abs=1e-3)
        assert replies[row].draft_logprob == (drafted if prompt.answer and path in ("shared", "packed") else None)
        expected = [own_logprob(model, prompt.input_ids, candidate) for candidate in prompt.candidates]
        assert scores[row].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_long_replies_are_decoded_in_full_batches_whatever_the_prompts_and_right_answers(seed, monkeypatch):
    model, rng, sizes, step = tiny_model("llama"), random.Random(seed), [], Pool.step
    prompts = [
        Prompt([rng.randrange(2, 64) for _ in range(rng.randrange(1, 90))], rng.randrange(2, 90), answer=[9] * length)
        for length in [80, *[3] * 19]
    ]
    predictor = predictor_of(model, batch_size=2)
    assert predictor.is_exact
    monkeypatch.setattr(decoding, "_MOST_LOGITS", 80 * 64)  # the long answer is read alone
    monkeypatch.setattr(Pool, "step", lambda pool, tokens: sizes.append(len(tokens)) or step(pool, tokens))
    token = 2 * model.config.num_hidden_layers * model.model.layers[0].self_attn.k_proj.out_features * 4
    longest = max(len(each.input_ids) for each in prompts) + max(each.reply_length for each in prompts)
    monkeypatch.setattr("hf_taskdesc.predictors.pool._BYTES_A_ROW", 3 * token * longest)  # 6 of the longest rows
    found = dict(predictor.replies([text_episode()] * 20, prompts))
    assert [found[row].tokens for row in range(20)] == [own_reply(model, prompt) for prompt in prompts]
    assert 6 <= sizes[0] <= max(sizes) <= 12
    assert sum(sizes) > 4 * len(sizes)


@pytest.mark.parametrize(("room", "most"), [(1, 0), (6, 6), (20, 8)])
@torch.no_grad()
def test_short_replies_are_pooled_only_within_the_budget(room, most, monkeypatch):
    model, places, step = tiny_model("llama"), [0], Pool.step
    predictor, rng = predictor_of(model, batch_size=4), random.Random(0)
    assert predictor.is_exact
    token = 2 * model.config.num_hidden_layers * model.model.layers[0].self_attn.k_proj.out_features * 4
    monkeypatch.setattr("hf_taskdesc.predictors.pool._MOST_BYTES", room * token * (40 + 4))
    monkeypatch.setattr(Pool, "step", lambda pool, each: places.append(len(pool._layers[0].keys)) or step(pool, each))
    prompts = [Prompt([rng.randrange(2, 64) for _ in range(40)], 4) for _ in range(20)]
    found = dict(predictor.replies([text_episode()] * 20, prompts))
    assert [found[row].tokens for row in range(20)] == [own_reply(model, prompt) for prompt in prompts]
    assert max(places) == most


@pytest.mark.parametrize(("lengths", "limits"), [([900, *[10] * 31], [300, *[20] * 31]), ([10] * 32, [900, *[4] * 31])])
@torch.no_grad()
def test_one_long_prompt_or_reply_does_not_make_the_cache_that_long_for_every_row(lengths, limits, monkeypatch):
    model, held, step = tiny_model("llama"), [], Pool.step
    predictor = predictor_of(model, batch_size=32)
    assert predictor.is_exact
    monkeypatch.setattr(LocalPredictor, "_is_enough", lambda *_: False)
    monkeypatch.setattr(LocalPredictor, "_has_ended", lambda *_: False)
    monkeypatch.setattr(
        Pool, "step", lambda pool, tokens: held.append(pool._layers[0].keys.shape) or step(pool, tokens)
    )
    prompts = [Prompt([5] * length, limit) for length, limit in zip(lengths, limits, strict=True)]
    found = dict(predictor.replies([text_episode()] * 32, prompts))
    assert [len(found[row].tokens) for row in range(32)] == limits
    assert max(rows * tokens for rows, _, tokens, _ in held) < 32 * 900 / 4


def test_a_logit_that_has_overflowed_is_refused_but_an_impossible_token_is_not():
    decoding.check_finite(torch.tensor([[0.0, -torch.inf]]))
    with pytest.raises(TaskDescError, match="too narrow"):
        decoding.check_finite(torch.tensor([[0.0, 1.0], [0.0, torch.inf]]))


@pytest.mark.parametrize("name", ["llama", "mamba"])
@torch.no_grad()
def test_a_generation_config_gives_the_end_tokens_and_no_penalty(name):
    model, prompts = tiny_model(name), prompts_with_shared_prefixes()
    episodes, before = [text_episode()] * len(prompts), [own_reply(model, prompt) for prompt in prompts]
    model.generation_config.update(eos_token_id=[1, before[0][1]])
    greedy = [own_reply(model, prompt) for prompt in prompts]
    penalties = {"repetition_penalty": 5.0, "no_repeat_ngram_size": 1, "min_new_tokens": 3, "min_length": 200}
    model.generation_config.update(**penalties, suppress_tokens=greedy[1][:1], bad_words_ids=[greedy[2][:1]])
    found = {row: reply.tokens for row, reply in predictor_of(model).replies(episodes, prompts)}
    assert found == dict(enumerate(greedy))
    assert before != greedy != [own_reply(model, prompt) for prompt in prompts]


@pytest.mark.parametrize("name", ["lfm2", "mamba"])
def test_a_hybrid_or_state_space_model_is_trained_and_scored_but_has_no_attention_shares(name, tmp_path):
    tiny_model(name).save_pretrained(tmp_path / "base")
    PaperTokens.new_tokenizer([text_episode(metadata={"p": 5})]).save_pretrained(tmp_path / "base")
    options = {"p": 5, "shots": 2, "max_steps": 2, "max_eval_samples": 3, "task_prediction": True}
    results = run_train(model_name_or_path=tmp_path / "base", output_dir=tmp_path / "run", **options)
    assert results["n"].tolist() == [3, 3]
    with pytest.raises(TaskDescError, match="does not return attention weights for every layer"):
        run_attention(tmp_path / "run")
