import pytest
from helpers import ROOT, TINY, recipe_file
from transformers import HfArgumentParser, TrainingArguments

from hf_taskdesc import TaskDescError
from hf_taskdesc.cli import parse_overrides
from hf_taskdesc.settings.grid import load_grid, load_recipe
from hf_taskdesc.training.config import config_from

RECIPES = sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("recipes/**/*.yaml"))


@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe_loads_and_shows_its_command(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yours = {"dataset_name": str(ROOT / "examples/past_tense.csv"), "model_name_or_path": "m"}
    recipes = load_grid(name, {"output_dir": "out"} | (yours if "own_data" in name else {})).recipes()
    assert config_from(recipes[-1]).output_dir == "out"
    assert f"--config {name} " in (ROOT / name).read_text()


def test_the_paper_recipe_has_the_papers_settings():
    expected = {"p": 11, "n_layer": 24, "n_embd": 256, "n_head": 8, "max_steps": 200_000, "learning_rate": 1e-4}
    expected |= {"per_device_train_batch_size": 128, "lr_scheduler_type": "constant", "max_grad_norm": 0}
    assert load_recipe("recipes/synthetic/paper.yaml", {}).flat.items() >= expected.items()


def test_the_command_line_beats_the_recipe_which_beats_its_parent(tmp_path):
    path = recipe_file(tmp_path, {"extends": "recipes/synthetic/paper.yaml", "n_layer": 2, "shots": 1})
    words = "--shots 5 --learning-rate=3e-4 --task_prediction --widths 1 10 --distinct_inputs True"
    recipe = load_recipe(path, parse_overrides(words.split()))
    keys = ("n_embd", "n_layer", "shots", "learning_rate", "task_prediction", "widths", "distinct_inputs")
    assert [recipe.flat[key] for key in keys] == [256, 2, 5, 3e-4, True, [1, 10], True]


def test_a_grid_crosses_its_axes_and_other_lists_are_plain_values():
    values = TINY | {"grid": {"shots": [2, 3], "task_prediction": [False, True]}, "seeds": [0, 1, 2], "eval_shots": [1]}
    assert len(load_grid(values, {}).recipes()) == 12
    assert len(load_grid(values, {"shots": "3", "seed": "7"}).recipes()) == 2


def test_a_run_is_identified_by_what_decides_its_outcome():
    def run_id(**overrides):
        return load_recipe(TINY, overrides).digest

    assert run_id() == run_id(info_nats=1.39, logging_steps=7, output_dir="elsewhere")
    assert run_id() != run_id(seed=101)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"p": 9}, "p = 9 is not prime"),
        ({"info_nats": 3}, "info_nats = 3.0 is impossible at p = 5"),
        ({"info_nats": -0.1}, "impossible"),
        ({"widths": [1, 5]}, "from 1 to 4"),
        ({"shots": 16}, "shots = 16 is too many"),
        ({"eval_shots": [4]}, "between 0 and shots = 3"),
        ({"learning_rat": 1}, "Unknown key 'learning_rat'. Did you mean 'learning_rate'"),
        ({"grid": {"shot": [1]}}, "Did you mean 'shots'"),
        ({"warmup_ratio": 0.1}, "Did you mean 'warmup_steps'"),
        ({"max_steps": "many"}, "'max_steps' cannot be 'many'"),
        ({"learning_rate": "nan"}, "finite"),
        ({"optim": "moun"}, "Did you mean 'muon'"),
        ({"n_head": 3}, "multiple of n_head"),
        ({"seeds": []}, "no values"),
        ({"load_best_model_at_end": True}, "test data"),
        ({"hub_token": "secret"}, "HF_TOKEN"),
    ],
)
def test_bad_settings_name_their_cause(overrides, message):
    with pytest.raises(TaskDescError, match=message):
        load_recipe(TINY, overrides)


@pytest.mark.parametrize(
    ("text", "message"),
    [("p: 5\np: 7", "line 2.*'p' occurs twice"), ("- p", "not a recipe"), ("extends: r.yaml", "extends itself")],
)
def test_bad_files_name_their_cause(text, message, tmp_path):
    (tmp_path / "r.yaml").write_text(text)
    with pytest.raises(TaskDescError, match=message):
        load_recipe(tmp_path / "r.yaml", {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_recipes_saved_on_windows_load(encoding, tmp_path):
    (tmp_path / "r.yaml").write_bytes("run_name: café\r\nlearning_rate: 1e-4\r\nmax_steps: 1\r\n".encode(encoding))
    recipe = load_recipe(tmp_path / "r.yaml", {})
    assert (recipe.flat["run_name"], recipe.flat["learning_rate"]) == ("café", 1e-4)


def test_an_argument_parser_elsewhere_does_not_change_what_a_recipe_accepts():
    HfArgumentParser(TrainingArguments)
    assert load_recipe(TINY, {"debug": ""}).flat["debug"] == ""


def test_a_built_in_family_takes_task_options_as_any_other_does():
    flat, nested, dotted = (
        load_recipe({"max_steps": 1}, given)
        for given in ({"p": 7}, {"task_options": {"p": "7"}}, {"task_options.p": 7})
    )
    assert flat.digest == nested.digest == dotted.digest and nested.family.p == 7
    with pytest.raises(TaskDescError, match="task option 'q'"):
        load_recipe({"max_steps": 1}, {"task_options": {"q": 7}})
