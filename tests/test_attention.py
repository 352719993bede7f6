import shutil

import numpy as np
import pytest
import torch
from helpers import TINY, rows_of, sampler_of, text_episode
from transformers import AutoModelForCausalLM

from data_builders.wording import Role
from hf_taskdesc import TaskDescError, build_pairs, run_attention, run_eval
from hf_taskdesc.attention import _weights, attention_shares
from hf_taskdesc.cli import main
from hf_taskdesc.models.encodings import encoding_for
from hf_taskdesc.models.loading import model_to_score
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.settings.predictor_parts import ModelSettings, PromptSettings


def test_uniform_attention_gives_15_examples_45_of_52_tokens():
    roles = [Role.DESCRIPTION] * 5 + [Role.EXAMPLE, Role.EXAMPLE, Role.EXAMPLE_ANSWER] * 15 + [Role.QUERY] * 2
    row = attention_shares([np.full((2, 52), 1 / 52)], [roles])
    assert row["examples"] == pytest.approx(45 / 52) == row["uniform_examples"]
    assert row["per_token_query"] == pytest.approx(1 / 52) and row["without_first_description"] == pytest.approx(4 / 51)


def test_an_opening_is_in_no_segment_and_layers_are_kept_apart():
    weights = np.array([[0.6, 0.3, 0.1], [0.6, 0.1, 0.3]])
    row = attention_shares([weights], [[Role.OPENING, Role.DESCRIPTION, Role.QUERY]])
    assert [row[key] for key in ("opening", "description", "examples", "query")] == pytest.approx([0.6, 0.5, 0, 0.5])
    assert row["by_layer_description"] == pytest.approx([0.75, 0.25]) and row["per_token_examples"] is None


@torch.no_grad()
def test_the_command_measures_what_plain_transformers_shows(trained, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    assert main(["attention", str(folder)]) == 0
    rows = rows_of(folder / "attention.jsonl")
    assert [row["shots"] for row in rows] == [0, 1, 2, 3]
    assert [row["description"] + row["examples"] + row["query"] for row in rows] == pytest.approx([1] * 4)

    batch = sampler_of(TINY).sample("test", 24)
    tokens = np.concatenate([batch.window, batch.task[:, 2:] + 5, batch.equations.reshape(24, -1)[:, :-1]], axis=1)
    model = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    weights = torch.stack(model(torch.tensor(tokens), output_attentions=True).attentions)[..., -1, :].mean((0, 1, 2))
    assert rows[-1]["description"] == pytest.approx(weights[:5].sum().item(), abs=1e-5)
    assert rows[-1]["query"] == pytest.approx(weights[-2:].sum().item(), abs=1e-5)
    scored = {row["split"]: row["accuracy"] for row in rows_of(folder / "results.jsonl") if row["shots"] == 3}
    assert (rows[-1]["accuracy"], rows[-1]["accuracy_seen"]) == (scored["test"], scored["test_seen"])
    for name in ("figure_3a", "attention_by_layer", "knockout", "theorems", "bounds"):
        assert f"figures/{name}<" in (folder / "report.html").read_text()


@pytest.mark.parametrize("name", ["tiny_gpt2", "tiny_llama"])
@torch.no_grad()
def test_padded_weights_and_the_knockout_equal_one_prompt_with_an_explicit_mask(name, request):
    settings = ModelSettings(model_name_or_path=request.getfixturevalue(name), attn_implementation="eager")
    source = locate(settings)
    model, encoding = model_to_score(source, "cpu"), encoding_for(source.tokenizer(), source.config, PromptSettings())
    episodes = [
        text_episode(query, description=text) for query in ("cat", "a long one") for text in ("", "Do it. " * 50)
    ]
    predictor = LocalPredictor(model, encoding, 3, knockout=True)
    weights, roles = _weights(predictor, episodes)
    prompts = [encoding.prompt(episode) for episode in episodes]
    for rows, state in predictor._batches(episodes, prompts):
        for row, logprobs in zip(rows, state.logits[:, -1].log_softmax(dim=-1), strict=True):
            tokens, described = torch.tensor([prompts[row].input_ids]), torch.tensor(roles[row]) == Role.DESCRIPTION
            plain = torch.stack(model(tokens, output_attentions=True).attentions)[:, 0, :, -1].mean(1)
            assert weights[row] == pytest.approx(plain.numpy(), abs=1e-5)
            allowed = torch.ones(len(described), len(described)).tril().bool() & (described[:, None] | ~described)
            masked = model(tokens, attention_mask=torch.where(allowed, 0, -1e30)[None, None], logits_to_keep=1).logits
            assert torch.allclose(logprobs, masked[0, -1].log_softmax(-1), atol=1e-4)


def test_a_pretrained_model_on_a_text_task(tiny_llama, tmp_path):
    files = {"source": "examples/past_tense.csv", "descriptions": "examples/past_tense.yaml"}
    dataset = build_pairs(output_dir=tmp_path / "data", shots=2, **files)
    options = {"dataset_name": str(dataset), "condition": "precise", "shots": 2, "max_eval_samples": 3}
    run_eval(model_name_or_path=tiny_llama, output_dir=tmp_path / "run", max_new_tokens=2, **options)
    (row,) = run_attention(tmp_path / "run").to_dict("records")
    assert row["description"] + row["examples"] + row["query"] == pytest.approx(1) and 0 < row["opening"] < 1
    assert (tmp_path / "run/figures/knockout.png").exists()


def test_a_folder_without_a_run_is_named(tmp_path):
    with pytest.raises(TaskDescError, match="holds no finished run"):
        run_attention(tmp_path)
