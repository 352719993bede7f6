"""The look-back heads attend by position alone, stay fixed, and are ordinary GPT-2 weights."""

import shutil

import pytest
import torch
from helpers import TINY, python, weights_of
from transformers import AutoModelForCausalLM, GPT2LMHeadModel

from hf_taskdesc import TaskDescConfig, TaskDescError, TaskDescTrainer, build_pairs, run_eval, run_train
from hf_taskdesc.config.grid import load_recipe
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models import look_back
from hf_taskdesc.models.loading import model_to_train

SHAPE = TINY | {"n_layer": 2, "n_embd": 64, "n_head": 4, "look_back_heads": 2, "position_init": "slots"}
INDUCTION = {"look_back_at": "inputs", "init": "induction"}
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


@pytest.mark.parametrize(
    ("options", "inputs"),
    [
        ({"p": 11, "shots": 31, "init": "induction"}, 2),
        ({"p": 11, "shots": 60, "task_prediction": True}, 2),
        ({"n_embd": 128, "init": "gpt2", "position_init": "independent"}, 2),
        ({"encoding": "pairs", "look_back_heads": 1}, 1),
    ],
)
def test_each_head_attends_to_its_own_input_of_the_current_example(options, inputs):
    model = new_model(look_back_at="inputs", **options)
    tokens = torch.randint(model.config.vocab_size, (16, model.config.n_positions))
    weights = model(tokens, output_attentions=True).attentions[0]
    for head in range(inputs):
        places = torch.arange(5, model.config.n_positions)
        targets = places - (places - 5) % (inputs + 1) + head
        on_target = weights[:, head, places, targets][:, targets <= places]
        assert on_target.mean() > 0.98
        # The layer norm favours short embeddings, and only this start makes them all as long.
        assert on_target.min() > 0.99 or options.get("init") != "induction"


@pytest.mark.parametrize("p", [5, 11, 13])
def test_an_induction_start_copies_from_equal_inputs_and_knows_no_arithmetic(p):
    model = new_model(p=p, shots=15, **INDUCTION)
    tokens = torch.randint(1, p, (512, 5 + 3 * 16))  # no task gave these outputs
    tokens[:, 5::3], tokens[:, -3] = tokens[:, 5::3].clamp(min=2), 1  # so no example has the query's inputs
    tokens[:256, 11:14] = tokens[:256, -3:]
    right = (model(tokens[:, :-1]).logits[:, -1].argmax(dim=1) == tokens[:, -1]).float()
    assert right[:256].mean() > 0.8 and right[256:].mean() < 1.5 / (p - 1)


def test_every_weight_of_an_induction_start_is_trained(tmp_path):
    run_train(SHAPE | INDUCTION, output_dir=tmp_path / "run", optim="muon")
    run_train(SHAPE | INDUCTION, output_dir=tmp_path / "start", learning_rate=0)
    start, trained = (GPT2LMHeadModel.from_pretrained(tmp_path / name) for name in ("start", "run"))
    assert torch.equal(fixed_values(start), fixed_values(trained))
    assert all((one != other).any() for one, other in zip(start.parameters(), trained.parameters(), strict=True))
    assert (start.transformer.h[1].attn.c_attn.weight != trained.transformer.h[1].attn.c_attn.weight).all()


def test_heads_on_the_inputs_refuse_episodes_of_other_lengths(tmp_path):
    rows = [f"{task},{'so ' * (row % 2)}{row},{task}{row}" for task in "abcd" for row in range(20)]
    (tmp_path / "tasks.csv").write_text("\n".join(["task,input,output", *rows]))
    (tmp_path / "descriptions.yaml").write_text("full: {a: Add a., b: Add b., c: Add c., d: Add d.}")
    build_pairs(
        tmp_path / "data",
        source=tmp_path / "tasks.csv",
        task_column="task",
        descriptions=tmp_path / "descriptions.yaml",
        shots=3,
    )
    with pytest.raises(TaskDescError, match="the same number of tokens"):
        new_model(dataset_name=tmp_path / "data", info_nats=0, look_back_at="inputs")


def test_a_trained_model_with_heads_on_the_inputs_refuses_a_description_of_another_length(tmp_path):
    rows = [f"{task},{row},{task}{row}" for task in "abcd" for row in range(20)]
    (tmp_path / "tasks.csv").write_text("\n".join(["task,input,output", *rows]))
    (tmp_path / "descriptions.yaml").write_text("full: {a: Add a., b: Add b., c: Add c., d: Add d.}")
    files = {"source": tmp_path / "tasks.csv", "descriptions": tmp_path / "descriptions.yaml"}
    build_pairs(tmp_path / "data", task_column="task", shots=3, **files)
    data = {"dataset_name": tmp_path / "data", "shots": 3, "max_eval_samples": 4}
    shape = {"n_layer": 1, "n_embd": 32, "n_head": 2, "look_back_heads": 1, "look_back_at": "inputs"}
    run_train(data | shape, dataset_config="full", max_steps=1, output_dir=tmp_path / "run")
    for run in (run_eval, run_train):
        with pytest.raises(TaskDescError, match="the same number of tokens"):
            run(data, model_name_or_path=tmp_path / "run", dataset_config="none", output_dir=tmp_path / run.__name__)


@pytest.mark.parametrize("at", ["previous", "inputs"])
def test_the_heads_know_nothing_of_the_task(at):
    """Those for another modulus, with other tokens, are the same."""
    models = [new_model(p=p, look_back_at=at) for p in (5, 7)]
    parts = [[weight[..., part] for weight, part in look_back.fixed_parts(model)] for model in models]
    assert not any(tokens.any() for tokens, *_ in parts)
    # The queries' bias follows the size of the random embeddings.
    assert all(torch.allclose(*pair, rtol=0.1) for pair in zip(parts[0][1:], parts[1][1:], strict=True))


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
        ({"look_back_at": "inputs", "n_head": 8}, "at least 10"),
        ({"look_back_at": "inputs", "look_back_heads": 3}, "at most 2 here"),
        ({"init": "induction"}, "look_back_at: inputs"),
        (INDUCTION | {"model_type": "llama"}, "is for model_type: gpt2"),
        (INDUCTION | {"n_layer": 1}, "n_layer of at least 2"),
        (INDUCTION | {"n_head": 2}, "n_head of at least 4"),
    ],
)
def test_a_shape_without_room_for_the_heads_is_refused(options, message):
    with pytest.raises(TaskDescError, match=message):
        new_model(**options)
