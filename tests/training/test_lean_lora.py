"""In bfloat16, LoRA trains as peft's own layers would, and the model is afterwards as it was."""

import copy
from contextlib import nullcontext

import pytest
import torch
from peft import LoraConfig, get_peft_model, inject_adapter_in_model
from tiny_models import gradients_of, tiny_model, trainer_of
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, TrainerCallback

from hf_taskdesc.predictors.exactness import ARCHITECTURES
from hf_taskdesc.training import fast_paths, lean_lora

INPUT_IDS = torch.tensor([[2, 3, 4, 5]])


def during_training(trainer, look):
    """Train, and return what `look` makes of the model after the step."""

    class Look(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            self.found = look(model)

    trainer.add_callback(callback := Look())
    trainer.train()
    return callback.found


def narrow_weights(model):
    return {name.split(".")[-2] for name, weight in model.named_parameters() if weight.dtype == torch.bfloat16}


def is_changed(model):
    """accelerate wraps the outermost `forward` itself."""
    return any("forward" in vars(part) or part._forward_pre_hooks for part in model.base_model.modules())


@pytest.mark.parametrize(
    ("model", "options"),
    [
        *(({"name": name}, {}) for name in ARCHITECTURES),
        ({}, {"activation_checkpointing": True}),
        ({"lora": {"lora_dropout": 0.5}}, {}),
        ({"lora": {"use_rslora": True, "target_modules": ["v_proj", "down_proj"]}}, {}),
        ({"lora": {"lora_bias": True}, "attention_bias": True, "mlp_bias": True}, {}),
        ({"lora": {"use_dora": True}}, {}),
        ({"lora": {"trainable_token_indices": [2]}, "tie_word_embeddings": True}, {}),
        ({"lora": {"modules_to_save": ["lm_head"]}}, {}),
    ],
)
def test_the_gradients_are_pefts_own(model, options, tmp_path, monkeypatch, caplog):
    def gradients():
        built = tiny_model(**{"lora": {}, "initializer_range": 0.05, "init_std": 0.05} | model)
        return gradients_of(trainer_of(built, tmp_path, bf16=True, **options))

    ours = gradients()
    assert "stock path" not in caplog.text
    monkeypatch.setattr(fast_paths, "lean_lora", lambda *_: nullcontext())
    narrowed = gradients()
    monkeypatch.setattr(fast_paths, "narrowable_layers", lambda _: [])
    own = gradients()
    assert torch.equal(narrowed, own)
    assert (ours - own).norm() < 0.04 * own.norm()  # a sum that is rounded once, and not twice


def test_the_gradients_over_4_bits_are_pefts_own(tmp_path, monkeypatch, caplog):
    tiny_model(hidden_size=64, intermediate_size=128, initializer_range=0.05).save_pretrained(tmp_path / "base")

    def gradients():
        quantised = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype="bfloat16")
        base = AutoModelForCausalLM.from_pretrained(tmp_path / "base", quantization_config=quantised)
        torch.manual_seed(0)
        config = LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False)
        return gradients_of(trainer_of(get_peft_model(base, config), tmp_path, bf16=True))

    ours = gradients()
    assert "stock path" not in caplog.text
    monkeypatch.setattr(fast_paths, "lean_lora", lambda *_: nullcontext())
    own = gradients()
    assert 0 < (ours - own).norm() < 0.04 * own.norm()


@pytest.mark.parametrize("p", [0.05, 0.2])
def test_sparse_dropout_drops_its_share_anew_each_time_and_keeps_the_mean(p):
    config = LoraConfig(r=64, lora_dropout=p, target_modules=["0"])
    (layer,) = inject_adapter_in_model(config, torch.nn.Sequential(torch.nn.Linear(64, 64)))
    torch.nn.init.eye_(layer.lora_A["default"].weight)
    torch.manual_seed(0)
    tokens = torch.ones(4000, 64, requires_grad=True)
    first, second = (lean_lora._reduced(layer, tokens) for _ in range(2))
    assert (first == 0).float().mean().item() == pytest.approx(p, rel=0.03)
    assert (first + second == 0).float().mean().item() == pytest.approx(p * p, rel=0.15)
    assert first.mean().item() == pytest.approx(1, abs=0.003)
    torch.testing.assert_close(torch.autograd.grad(first.sum(), tokens)[0], first)
    assert lean_lora._reduced(layer.eval(), tokens).all()


def test_a_gated_layer_drops_the_same_places_when_the_backward_pass_computes_it_again(monkeypatch):
    def gradients():
        model = tiny_model(lora={"lora_dropout": 0.2}).train()
        mlp = model.get_base_model().model.layers[0].mlp
        torch.manual_seed(0)
        inputs = torch.randn(2, 50, model.config.hidden_size, requires_grad=True)
        with torch.autocast("cpu"):
            outputs = lean_lora._mlp_forward(mlp, inputs)
        return torch.autograd.grad(outputs.float().square().sum(), [inputs, mlp.down_proj.lora_A["default"].weight])

    recomputed = gradients()
    monkeypatch.setattr(lean_lora, "checkpoint", lambda call, *inputs, **_: call(*inputs))
    assert all(each.any() for each in recomputed)
    torch.testing.assert_close(recomputed, gradients(), rtol=0, atol=0)


def test_the_backward_pass_needs_less_memory(tmp_path, monkeypatch):
    def kept_bytes():
        kept = {}  # it holds on to them, so that no address is used twice

        def note(tensor):
            kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            trainer_of(tiny_model(lora={}, intermediate_size=128), tmp_path, bf16=True).train()
        return sum(storage.nbytes() for storage in kept.values())

    ours = kept_bytes()
    monkeypatch.setattr(fast_paths, "lean_lora", lambda *_: nullcontext())
    assert ours < 0.85 * kept_bytes()


def test_only_weights_that_lose_nothing_are_narrowed_and_all_come_back(tmp_path):
    model = tiny_model(lora={"target_modules": ["q_proj"]}, tie_word_embeddings=True)
    for block in model.get_base_model().model.layers:
        block.mlp.up_proj.weight.data += 1e-6
    frozen = {name: weight.clone() for name, weight in model.named_parameters() if not weight.requires_grad}
    narrow = during_training(trainer_of(model, tmp_path, bf16=True), narrow_weights)
    assert narrow == {"embed_tokens", "base_layer", "k_proj", "v_proj", "o_proj", "gate_proj", "down_proj"}
    torch.testing.assert_close({name: model.get_parameter(name) for name in frozen}, frozen, rtol=0, atol=0)
    assert not is_changed(model) and model.get_output_embeddings().weight is model.get_input_embeddings().weight


def test_a_failed_run_leaves_the_model_as_it_was(tmp_path):
    model = tiny_model(lora={})
    with pytest.raises(ZeroDivisionError):
        during_training(trainer_of(model, tmp_path, bf16=True), lambda _: 1 / 0)
    assert not narrow_weights(model) and not is_changed(model)


def test_a_callback_can_run_the_model_without_autocast_or_without_its_adapter(tmp_path):
    def logits(model):
        with model.disable_adapter(), torch.autocast("cpu"):
            untuned = model.get_base_model()(INPUT_IDS).logits
        return untuned, copy.deepcopy(model.get_base_model())(INPUT_IDS).logits

    model = tiny_model(lora={})
    torch.testing.assert_close(during_training(trainer_of(model, tmp_path, bf16=True), logits), logits(model))


def test_a_resumed_run_ends_with_the_same_adapter(tmp_path):
    def trained(**resuming):
        options = {"max_steps": 2, "save_strategy": "steps", "save_steps": 1, "learning_rate": 0.01}
        trainer = trainer_of(tiny_model(lora={"lora_dropout": 0.1}), tmp_path, bf16=True, **options)
        trainer.train(**resuming)
        return torch.nn.utils.parameters_to_vector(trainer.model.parameters())

    assert torch.equal(trained(), trained(resume_from_checkpoint=str(tmp_path / "checkpoint-1")))
