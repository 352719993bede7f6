"""A decoder from scratch, in other architectures than GPT-2."""

import pytest
from helpers import TINY, rows_of
from transformers import AutoModelForCausalLM

from hf_taskdesc import TaskDescError, run_attention, run_train
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models.loading import model_to_train
from hf_taskdesc.settings.grid import load_recipe


def new_model(**settings):
    recipe = load_recipe(TINY, settings)
    return model_to_train(recipe, load_data(recipe), "cpu")[0]


def test_a_llama_learns_and_loads_in_stock_transformers(tmp_path):
    settings = {"model_type": "llama", "config_overrides": {"hidden_act": "gelu"}, "max_steps": 30, "n_inner": 24}
    results = run_train(TINY, output_dir=tmp_path, **settings)
    assert set(results["model"]) == {"llama decoder 1×16"}
    losses = [row["loss"] for row in rows_of(tmp_path / "curves.jsonl")]
    assert losses[-1] < losses[0] - 0.3
    config = AutoModelForCausalLM.from_pretrained(tmp_path).config
    assert (config.model_type, config.hidden_act, config.intermediate_size) == ("llama", "gelu", 24)
    assert run_attention(tmp_path)["description"].between(0.01, 0.99).all()


@pytest.mark.parametrize("kind", ["gpt2", "gpt_neox", "gpt_neo", "gptj", "opt", "qwen3", "gemma2", "phi3", "bloom"])
def test_the_shape_settings_mean_the_same_in_each(kind):
    model = new_model(model_type=kind, n_layer=2)
    assert (model.config.model_type, model.config.num_hidden_layers, model.config.hidden_size) == (kind, 2, 16)
    assert 6000 < model.num_parameters() < 30_000


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "lama"}, "Did you mean 'llama'"),
        ({"model_type": "gemma3"}, "gemma3_text"),
        ({"model_type": "llama", "config_overrides": {"hiden_act": "gelu"}}, "Did you mean 'hidden_act'"),
        ({"model_type": "bert", "config_overrides": {"is_decoder": False}}, "lets a token see later ones"),
    ],
)
def test_what_is_no_decoder_is_refused(settings, message):
    with pytest.raises(TaskDescError, match=message):
        new_model(**settings)
