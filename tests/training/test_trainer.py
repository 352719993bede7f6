import pytest
import torch
from helpers import TINY, on_two_ranks, recipe_file, rows_of, sampler_of, weights_of
from torch.nn import functional
from transformers import GPT2LMHeadModel

from data_builders.families.synthetic.sampler import Sampler
from data_builders.wording import Role
from hf_taskdesc import TaskDescConfig, TaskDescError, TaskDescTrainer, run_train
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models.loading import model_to_train
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.training.muon import orthogonalise


def parts(tmp_path, **options):
    recipe = load_recipe(TINY, {})
    torch.manual_seed(0)
    model, encoding = model_to_train(recipe, load_data(recipe), "cpu")
    episodes = sampler_of(TINY).table("train", 8).to_pylist()
    args = TaskDescConfig(output_dir=str(tmp_path), use_cpu=True, **options)
    return TaskDescTrainer(model, args, processing_class=encoding.tokenizer, train_dataset=episodes), episodes


def test_the_sequence_is_the_papers(tmp_path):
    trainer, _ = parts(tmp_path, task_prediction=True)
    episode = {"p": 5, "a": 2, "b": 3, "op": "-", "window": [1, 2, 3, 4], "query": "4 1", "answers": ["0"]}
    batch = trainer.encoding.collate([episode | {"examples": [{"input": "1 2", "output": "1"}]}], task_label=True)
    assert trainer.processing_class.decode(batch["input_ids"][0]) == "1 2 3 4 - 1 2 1 4 1 0 2 3 -"


def test_the_loss_is_the_mean_answer_loss_plus_the_weighted_label_loss(tmp_path):
    trainer, episodes = parts(tmp_path, task_prediction=True, task_loss_weight=0.3)
    batch = trainer.encoding.collate(episodes, task_label=True)
    logits = trainer.model(batch["input_ids"]).logits

    def mean_loss(positions):
        at = torch.tensor(positions)
        return functional.cross_entropy(logits[:, at - 1].flatten(0, 1), batch["input_ids"][:, at].flatten())

    expected = mean_loss([7, 10, 13, 16]) + 0.3 * mean_loss([17, 18, 19])
    assert trainer.compute_loss(trainer.model, trainer.data_collator(episodes)).item() == pytest.approx(
        expected.item(), rel=1e-5
    )


def test_the_task_label_cannot_reach_an_answers_logits(tmp_path):
    trainer, episodes = parts(tmp_path, task_prediction=True)
    batch = trainer.data_collator(episodes)
    is_label = trainer.encoding.collate(episodes, task_label=True)["roles"][:, :-1] == Role.LABEL
    changed = batch | {"input_ids": (batch["input_ids"] + is_label) % 8}
    before, after = (
        trainer.compute_loss(trainer.model, inputs, return_outputs=True)[1].logits.view(8, 7, -1)
        for inputs in (batch, changed)
    )
    assert torch.equal(before[:, :4], after[:, :4])  # the four answers
    assert not torch.allclose(before[:, 5:], after[:, 5:])


def test_the_trainer_takes_a_plain_list_of_episodes(tmp_path):
    options = {"num_train_epochs": 40, "learning_rate": 0.02, "optim": "muon", "muon_learning_rate": 0.05}
    trainer, episodes = parts(tmp_path, **options)
    trainer.train()
    assert trainer.evaluate(episodes)["eval_accuracy"] == 1


def test_the_trainer_takes_a_model_init(tmp_path):
    built, episodes = parts(tmp_path, max_steps=2)
    options = {"args": built.args, "processing_class": built.processing_class, "train_dataset": episodes}
    trainer = TaskDescTrainer(model_init=lambda: GPT2LMHeadModel(built.model.config), **options)
    assert trainer.train().global_step == 2 and 0 <= trainer.evaluate(episodes)["eval_accuracy"] <= 1


def test_a_subclasss_loss_is_logged_and_a_users_collator_keeps_the_accuracy(tmp_path):
    class Penalised(TaskDescTrainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
            return (loss + 100, outputs) if return_outputs else loss + 100

    built, episodes = parts(tmp_path, max_steps=1, logging_steps=1)
    options = {"processing_class": built.processing_class, "data_collator": built.data_collator}
    trainer = Penalised(built.model, built.args, train_dataset=episodes, **options)
    trainer.train()
    measured = trainer.evaluate(episodes)
    assert trainer.state.log_history[0]["loss"] > 100 < measured["eval_loss"] and "eval_accuracy" in measured


def test_one_update_is_the_same_however_the_batch_is_divided(tmp_path):
    # Plain SGD without clipping, since Adam would hide a wrong scale.
    recipe = TINY | {"max_steps": 1, "optim": "sgd", "learning_rate": 1, "max_grad_norm": 0, "max_eval_samples": 9}
    recipe |= {"task_prediction": True, "task_loss_weight": 0.5, "eval_strategy": "steps", "eval_steps": 1}
    start, whole, accumulated, ranks = (tmp_path / name for name in ("start", "whole", "accumulated", "ranks"))
    run_train(recipe, output_dir=start, learning_rate=0)
    run_train(recipe, output_dir=whole)
    run_train(recipe, output_dir=accumulated, per_device_train_batch_size=2, gradient_accumulation_steps=4)
    split = ["--per_device_train_batch_size", 2, "--gradient_accumulation_steps", 2, "--per_device_eval_batch_size", 5]
    on_two_ranks("-m", "hf_taskdesc.train", "--config", recipe_file(tmp_path, recipe), "--output_dir", ranks, *split)

    update = weights_of(whole) - weights_of(start)
    assert update.norm() > 0.1
    for folder in (accumulated, ranks):
        assert (weights_of(folder) - weights_of(whole)).norm() < 1e-4 * update.norm()
        curves = rows_of(folder / "curves.jsonl")
        assert [row["split"] for row in curves] == ["train", "test", "test_seen"]
        for logged, expected in zip(curves, rows_of(whole / "curves.jsonl"), strict=True):
            for key in expected.keys() - {"run_id", "split"}:
                assert logged[key] == pytest.approx(expected[key], rel=1e-4)
    assert '"world_size": 2' in (ranks / "run.json").read_text()
    assert [row["n"] for row in rows_of(ranks / "results.jsonl")] == [9, 9]


def test_losses_are_logged_apart_and_curves_cover_both_splits(trained):
    curves, results = rows_of(trained / "curves.jsonl"), rows_of(trained / "results.jsonl")
    losses = [row for row in curves if row["split"] == "train"]
    assert [row["loss"] for row in losses] == pytest.approx(
        [row["answer_loss"] + 0.1 * row["task_loss"] for row in losses]
    )
    assert [row["step"] for row in losses] == [1, 2, 3, 4]
    assert [row["step"] for row in curves if row["split"] == "test"] == [2, 4]
    assert [row["step"] for row in curves if row["split"] == "test_seen"] == [2, 4]
    final = [row["accuracy"] for row in curves if row["step"] == 4 and row["split"] != "train"]
    assert final == [row["accuracy"] for row in results if row["shots"] == 3]
    assert all(("accuracy_a" in row) == (row["shots"] == 3) for row in results)


def test_a_nan_loss_stops_the_run(tmp_path):
    with pytest.raises(TaskDescError, match=r"loss is NaN at step \d.*learning rate"):
        run_train(TINY, output_dir=tmp_path, learning_rate=1e30, max_grad_norm=0)
    assert not (tmp_path / "results.jsonl").exists()


def test_resuming_passes_over_a_damaged_checkpoint_and_replays_nothing(tmp_path, monkeypatch):
    recipe = TINY | {"optim": "muon", "dropout": 0.1, "save_steps": 2, "logging_steps": 3, "output_dir": tmp_path}
    run_train(recipe)
    expected, curves = weights_of(tmp_path), rows_of(tmp_path / "curves.jsonl")
    (tmp_path / "results.jsonl").unlink()
    (tmp_path / "checkpoint-4/optimizer.pt").write_bytes(b"")

    steps, sample = [], Sampler.sample
    monkeypatch.setattr(Sampler, "sample", lambda *given: steps.append(given[1:]) or sample(*given))
    run_train(recipe)
    assert torch.equal(weights_of(tmp_path), expected) and rows_of(tmp_path / "curves.jsonl") == curves
    assert '"resumed_from_step": 2' in (tmp_path / "run.json").read_text()
    assert [step for split, size, step in steps if (split, size) == ("train", 8)] == [2, 3]


def test_muon_makes_singular_values_about_one():
    torch.manual_seed(0)
    values = torch.linalg.svdvals(orthogonalise(torch.randn(3, 64, 16) * 100))
    assert values.min() > 0.6 and values.max() < 1.25


@pytest.mark.parametrize("batch", [2, pytest.param(128, marks=pytest.mark.slow)])
def test_the_paper_recipe_takes_real_steps_at_full_size(batch, tmp_path):
    options = {"max_steps": 2, "max_eval_samples": 4, "logging_steps": 1, "save_strategy": "no", "eval_strategy": "no"}
    run_train("recipes/synthetic/paper.yaml", output_dir=tmp_path, per_device_train_batch_size=batch, **options)
    assert len(weights_of(tmp_path)) > 24 * 12 * 256**2
    first, second = (row["loss"] for row in rows_of(tmp_path / "curves.jsonl"))
    assert 0 < second < 4 and second != first
