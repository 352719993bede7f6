"""A researcher's way into a stored run: its model, its exact episodes, and their tokens."""

import json
import shutil

import pandas as pd
import pytest
import torch
from helpers import ROOT, byte_model, python
from transformers import AutoTokenizer

from hf_taskdesc import (
    TaskDescConfig,
    TaskDescError,
    TaskDescTrainer,
    load_run,
    render_prompt,
    run_attention,
    run_train,
)

MAJORITY = f"{ROOT}/examples/boolean_functions.py:Majority"


def test_a_loaded_run_gives_the_stored_predictions_from_its_episodes_tokens(trained):
    run, stored = load_run(trained), pd.read_parquet(trained / "predictions.parquet").query("shots == 3")
    assert set(run.episodes) == {"test", "test_seen"} and not run.probes
    for split, rows in run.episodes.items():
        asked = stored[stored["split"] == split]
        assert list(rows["id"]) == list(asked["id"]) and {len(each) for each in rows["examples"]} == {3}
        output = run.model(torch.tensor(rows[:]["input_ids"])[:, :-1], output_attentions=True)
        assert output.logits[:, -1, :5].argmax(dim=1).tolist() == list(asked["prediction"].astype(int))
        assert output.attentions[0].shape[:2] == (len(rows), 2)
    first = run.episodes["test"][0]
    assert first["roles"] == ["description"] * 5 + ["example", "example", "example_answer"] * 3 + [
        "query",
        "query",
        "answer",
    ]
    rendered = render_prompt(first, run.tokenizer)
    assert run.tokenizer(rendered, add_special_tokens=False).input_ids == first["input_ids"][:-1]


def test_a_checkpoint_loads_and_is_measured_even_if_its_run_has_not_finished(trained, tmp_path, capsys):
    folder = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("results.jsonl"))
    with pytest.raises(TaskDescError, match="no finished run"):
        load_run(folder)
    early, late = (load_run(folder / f"checkpoint-{step}").model.lm_head.weight for step in (2, 4))
    assert torch.equal(late, load_run(trained).model.lm_head.weight) and not torch.equal(early, late)
    rows = run_attention(folder / "checkpoint-2", 8)
    assert list(rows["shots"]) == [0, 1, 2, 3] and (folder / "checkpoint-2/attention.jsonl").exists()
    assert "the description gets" in capsys.readouterr().out and not (folder / "attention.jsonl").exists()


def test_a_run_on_a_users_rows_loads_as_it_was_asked_until_the_file_changes(tmp_path):
    rows = [{"instruction": "Copy.", "input": str(n), "output": str(n)} for n in range(20)]
    (path := tmp_path / "rows.json").write_text(json.dumps(rows))
    options = {"model_name_or_path": byte_model(tmp_path / "base"), "use_peft": True, "compare_with_base": False}
    run_train(
        dataset_name=str(path),
        description_dropout=1,
        max_steps=1,
        max_new_tokens=2,
        output_dir=tmp_path / "run",
        **options,
    )
    run = load_run(tmp_path / "run")
    assert "description" not in run.episodes["test"][0]["roles"]
    row = run.probes["full"]["test"][0]
    told = [id for id, role in zip(row["input_ids"], row["roles"], strict=True) if role == "description"]
    assert run.tokenizer.decode(told).strip() == "Copy."
    path.write_text(json.dumps(rows[1:]))
    with pytest.raises(TaskDescError, match="the data has changed"):
        load_run(tmp_path / "run")


def test_a_model_with_a_familys_own_tokens_is_rendered_and_trained_further(tmp_path):
    sizes = {"n_layer": 1, "n_embd": 16, "n_head": 2, "max_steps": 1, "max_eval_samples": 8, "shots": 2}
    run_train(task_family=MAJORITY, output_dir=tmp_path / "run", **sizes)
    with pytest.raises(TaskDescError, match="pass --task_family"):
        load_run(tmp_path / "run")
    rows = load_run(tmp_path / "run", task_family=MAJORITY).episodes["test"]
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "run")
    assert tokenizer(render_prompt(rows[0], tokenizer)).input_ids == rows[0]["input_ids"][:-1]
    trainer = TaskDescTrainer(tmp_path / "run", TaskDescConfig(tmp_path / "more", max_steps=1), train_dataset=rows)
    assert trainer.train().training_loss > 0


@pytest.mark.slow
def test_the_notebook_runs(tmp_path):
    cells = json.loads((ROOT / "examples/attention.ipynb").read_text())["cells"]
    code = ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]
    checks = "assert weights.shape == (3, 4, len(tokens)) and torch.allclose(weights.sum(-1), torch.ones(3, 4))"
    checks += "\nassert results.query('split == \"test\" and shots == 15')['accuracy'].item() > 0.5"
    start = f"import os, matplotlib; os.chdir({str(tmp_path)!r}); matplotlib.use('agg')"
    (tmp_path / "notebook.py").write_text("\n".join([start, *code, checks]))
    python(tmp_path / "notebook.py")
