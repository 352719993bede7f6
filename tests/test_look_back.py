"""The look-back heads attend by position alone, stay fixed, and are ordinary GPT-2 weights."""

import shutil

import pytest
import torch
from helpers import TINY, python, weights_of
from transformers import AutoModelForCausalLM, GPT2LMHeadModel

from hf_taskdesc import TaskDescConfig, TaskDescError, TaskDescTrainer, run_train
from hf_taskdesc.config.grid import load_recipe
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models import look_back
from hf_taskdesc.models.loading import model_to_train

SHAPE = TINY | {"n_layer": 2, "n_embd": 64, "n_head": 4, "look_back_heads": 2, "position_init": "slots"}
DECAYED = {"weight_decay": 0.5, "muon_weight_decay": 0.5}


def new_model(**options):
    torch.manual_seed(0)
    recipe = load_recipe(SHAPE, {"attn_implementation": "eager"} | options)
    return model_to_train(recipe, load_data(recipe), "cpu")[0]


def fixed_values(model):
    return torch.cat([weight.detach()[..., part].flatten() for weight, part in look_back.fixed_parts(model)])


@pytest.mark.parametrize(
    "options",
    [
        {"p": 11, "shots": 15},
        {"p": 11, "shots": 60},
        {"p": 7, "shots": 11, "n_head": 8},
        {"n_embd": 128, "look_back_heads": 3},
        {"init": "gpt2", "position_init": "independent"},
        {"config_overrides": {"scale_attn_weights": False}},
    ],
)
def test_each_head_attends_its_own_distance_back_whatever_the_tokens(options):
    model = new_model(**options)
    tokens = torch.randint(model.config.vocab_size, (16, model.config.n_positions))
    weights = model(tokens, output_attentions=True).attentions[0]
    for head in range(model.config.look_back_heads):
        on_target = weights[:, head].diagonal(-head - 1, dim1=1, dim2=2)
        assert on_target.min() > 0.9 and on_target.mean() > 0.99


def test_the_heads_know_nothing_of_the_task():
    """Those for another modulus, with other tokens, are the same."""
    models = [new_model(p=p) for p in (5, 7)]
    parts = [[weight[..., part] for weight, part in look_back.fixed_parts(model)] for model in models]
    assert not any(tokens.any() for tokens, *_ in parts)
    assert all(torch.equal(*pair) for pair in zip(parts[0][1:], parts[1][1:], strict=True))


def test_slots_start_alike_in_every_equation():
    positions = new_model(look_back_heads=0).transformer.wpe.weight
    assert torch.equal(positions[5:8], positions[14:17]) and len(positions[:8].unique(dim=0)) == 8


@pytest.mark.parametrize("optim", ["muon", "adamw_torch"])
def test_the_heads_stay_fixed_the_rest_trains_and_resuming_is_exact(optim, tmp_path):
    options = DECAYED | {"optim": optim, "save_steps": 2, "muon_split_qkv": optim == "muon"}
    run_train(SHAPE, output_dir=tmp_path / "whole", **options)
    run_train(SHAPE, output_dir=tmp_path / "start", **options | {"learning_rate": 0, "muon_learning_rate": 0})
    start, whole = (GPT2LMHeadModel.from_pretrained(tmp_path / name) for name in ("start", "whole"))
    assert torch.equal(fixed_values(start), fixed_values(whole))
    before, after = (model.transformer.h[0].attn.c_attn.weight for model in (start, whole))
    assert (before != after).all(dim=0).tolist() == 2 * ([False] * 32 + [True] * 32) + [True] * 64

    (tmp_path / "resumed").mkdir()
    shutil.copy(tmp_path / "whole/run.json", tmp_path / "resumed")
    shutil.copytree(tmp_path / "whole/checkpoint-2", tmp_path / "resumed/checkpoint-2")
    run_train(SHAPE, output_dir=tmp_path / "resumed", **options)
    assert torch.equal(weights_of(tmp_path / "resumed"), weights_of(tmp_path / "whole"))


def test_a_saved_model_is_a_stock_gpt2_whose_heads_stay_fixed_in_further_training(tmp_path):
    run_train(SHAPE, output_dir=tmp_path / "run")
    program = "import sys, transformers; model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]); "
    program += "print(type(model).__name__, 'hf_taskdesc' in sys.modules)"
    assert python("-c", program, tmp_path / "run").split() == ["GPT2LMHeadModel", "False"]

    model = AutoModelForCausalLM.from_pretrained(tmp_path / "run")
    before, episodes = fixed_values(model), load_data(load_recipe(SHAPE, {})).tests["test"]
    args = TaskDescConfig(output_dir=tmp_path / "more", max_steps=2, learning_rate=0.1, save_strategy="no", **DECAYED)
    TaskDescTrainer(model, args, train_dataset=episodes).train()
    assert torch.equal(fixed_values(model), before)
    assert not any(weight._backward_hooks for weight in model.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"look_back_heads": 5}, "needs n_head of at least 5"),
        ({"look_back_heads": 1, "n_head": 1}, "needs n_head of at least 2"),
        ({"n_head": 16}, "n_embd / n_head is 4"),
        ({"n_embd": 36}, "n_embd / n_head is 9"),
    ],
)
def test_a_shape_without_room_for_the_heads_is_refused(options, message):
    with pytest.raises(TaskDescError, match=message):
        new_model(**options)
