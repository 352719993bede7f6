"""Each fast path is broken on purpose, as a library's release might. The run says so, and takes the stock path."""

import functools

import pytest
import torch
from helpers import text_episode
from peft.tuners.lora import Linear
from tiny_models import EPISODES, tiny_model, trainer_of
from transformers.models.gpt2.modeling_gpt2 import GPT2Block
from transformers.models.llama.modeling_llama import LlamaAttention, LlamaForCausalLM, LlamaMLP, LlamaModel

from hf_taskdesc.predictors import exactness, local, plain
from hf_taskdesc.training import fast_paths, frozen_weights
from hf_taskdesc.training.fast import FastTrainer


def wrapped(owner, name, change):
    """Return a function that makes a method call `change(original, …)`."""

    def apply(monkeypatch):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, functools.wraps(original)(lambda *a, **k: change(original, *a, **k)))

    return apply


def without(key):
    return lambda original, *given, **named: original(*given, **{k: v for k, v in named.items() if k != key})


def doubled(original, *given, **named):
    return 2 * original(*given, **named)


def as_liger_does(original, model, *given, logits_to_keep=0, **named):
    if isinstance(logits_to_keep, torch.Tensor) and logits_to_keep.ndim > 1:
        raise RuntimeError("too many dimensions")
    return original(model, *given, logits_to_keep=logits_to_keep, **named)


def with_a_doubled_update(original, layer, inputs):
    return 2 * original(layer, inputs) - layer.base_layer(inputs)


def unseen_in_the_source(monkeypatch):
    monkeypatch.setattr(fast_paths, "replaces_known_code", lambda _: True)
    wrapped(Linear, "forward", with_a_doubled_update)(monkeypatch)


def with_another_embedding(monkeypatch):
    monkeypatch.setitem(frozen_weights._FORWARDS, torch.nn.Embedding, lambda layer, ids: -layer.weight[ids].float())


LORA, BF16 = {"lora": {}}, {"bf16": True}
BREAKS = [
    ("packed rows", {}, {}, wrapped(LlamaAttention, "forward", without("pack"))),
    ("packed rows", LORA, BF16, wrapped(LlamaAttention, "forward", without("pack"))),
    ("packed rows", {}, {}, wrapped(LlamaModel, "forward", without("position_ids"))),
    ("logits at scored", {}, {"neftune_noise_alpha": 5}, wrapped(LlamaForCausalLM, "forward", as_liger_does)),
    ("logits at scored", {"attn_implementation": "eager"}, {}, wrapped(LlamaForCausalLM, "forward", as_liger_does)),
    ("logits at scored", {}, {"eval_on_start": True}, wrapped(LlamaForCausalLM, "forward", as_liger_does)),
    ("lean LoRA", LORA, BF16, wrapped(Linear, "forward", with_a_doubled_update)),
    ("lean LoRA", LORA, BF16, unseen_in_the_source),
    ("lean LoRA", LORA, BF16, wrapped(LlamaMLP, "forward", doubled)),
    ("frozen weights", LORA, BF16, with_another_embedding),
    (
        "GPT-2's shortcut",
        {"name": "gpt2", "attn_implementation": "eager"},
        {},
        wrapped(GPT2Block, "forward", lambda run, *a, **k: run(*a, **k).tanh()),
    ),
]


@pytest.mark.parametrize(("path", "model", "options", "break_it"), BREAKS)
def test_a_broken_path_ends_with_the_stock_loss(path, model, options, break_it, tmp_path, monkeypatch, caplog):
    def losses():
        parts = {"eval_dataset": EPISODES}
        settings = {"max_steps": 4, "learning_rate": 0.01} | options
        trainer = trainer_of(tiny_model(**model), tmp_path, FastTrainer, parts, **settings)
        trainer.train()
        return [row["loss"] for row in trainer.state.log_history if "loss" in row]

    losses()
    assert "stock path" not in caplog.text
    break_it(monkeypatch)
    ours = losses()
    assert f"in place of {path}" in caplog.text
    monkeypatch.setattr(exactness, "agrees", lambda *_: False)
    assert ours == pytest.approx(losses(), rel=0.01 if options.get("bf16") else 1e-5)


def test_a_new_adapter_hides_no_difference(tmp_path, monkeypatch, caplog):
    model = tiny_model(**LORA)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data.zero_()
    unseen_in_the_source(monkeypatch)
    trainer_of(model, tmp_path, **BF16).train()
    assert "in place of lean LoRA layers, since it differs" in caplog.text


def test_the_trials_leave_training_as_it_would_be(tmp_path, monkeypatch):
    def weights():
        trainer = trainer_of(tiny_model(lora={"lora_dropout": 0.5}), tmp_path, max_steps=2, **BF16)
        trainer.train()
        return torch.nn.utils.parameters_to_vector(trainer.model.parameters())

    tried = weights()
    monkeypatch.setattr(fast_paths.FastPaths, "agrees", lambda *_: True)
    monkeypatch.setattr(
        fast_paths.FastPaths, "_keep_if_same", lambda self, _, change, __: self._changes.enter_context(change())
    )
    assert torch.equal(tried, weights())


@pytest.mark.parametrize("dropped", ["position_ids", "attention_mask", "cache"])
@torch.no_grad()
def test_broken_scoring_gives_the_models_own_log_probabilities(dropped, tmp_path, monkeypatch, caplog):
    wrapped(LlamaModel, "forward", without(dropped))(monkeypatch)
    trainer = trainer_of(tiny_model().eval(), tmp_path)
    episodes = [text_episode("a " * n, "b", (), description="c d", choices=["b", "c d"]) for n in (1, 9, 4)]
    prompts = trainer.encoding.prompts(episodes, True)
    found = dict(local.LocalPredictor(trainer.model, trainer.encoding, 4).logprobs(episodes, prompts))
    assert caplog.text.count("in place of scoring in batches") == 1
    for row, prompt in enumerate(prompts):
        assert torch.equal(found[row], plain.score(trainer.model, prompt.input_ids, prompt.candidates))


@pytest.mark.parametrize("options", [{}, {"neftune_noise_alpha": 5}], ids=["packed", "padded"])
def test_without_flash_attention_grouped_queries_get_their_own_keys(options, tmp_path, monkeypatch):
    grouped, attend = [], torch.nn.functional.scaled_dot_product_attention

    def noted(query, key, *given, **named):
        grouped.extend([key.shape[1] != query.shape[1]] * torch.is_grad_enabled())
        return attend(query, key, *given, **named)

    def loss():
        grouped.clear()
        return trainer_of(tiny_model(), tmp_path, **options).train().training_loss, set(grouped)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", noted)
    monkeypatch.setattr("hf_taskdesc.training.packed_attention._SHORT_ROW", 0)  # as on a GPU
    with monkeypatch.context() as on_a_t4:
        on_a_t4.setattr(fast_paths, "lacks_flash", lambda *_: True)
        ours, was_grouped = loss()
    assert was_grouped == {False} and loss() == (pytest.approx(ours), {True})
