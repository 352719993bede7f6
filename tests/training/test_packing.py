"""Packed rows give the gradients of padded ones, and whatever is not known to do so stays padded."""

import pytest
import torch
from tiny_models import EPISODES, gradients_of, tiny_model, trainer_of

from hf_taskdesc import TaskDescTrainer
from hf_taskdesc.predictors.exactness import PACKED_ARCHITECTURES
from hf_taskdesc.training import packed_attention
from hf_taskdesc.training.packing import packed

DYNAMIC_ROPE = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}


def rows_read(trainer):
    """A list that gets the number of rows in each of the model's training passes."""
    found = []
    embeddings = trainer.model.get_input_embeddings()
    embeddings.register_forward_pre_hook(lambda layer, inputs: found.extend([len(inputs[0])] * layer.training))
    return found


def assert_packing_changes_nothing(build, monkeypatch):
    trainer = build()
    rows, ours = rows_read(trainer), gradients_of(trainer)
    assert rows == [1] and trainer.model.config._attn_implementation == "sdpa"
    monkeypatch.setattr(TaskDescTrainer, "_may_pack", lambda *_: False)
    padded = gradients_of(other := build())
    assert (ours - padded).norm() < 1e-4 * padded.norm()
    assert trainer.state.log_history[0]["loss"] == pytest.approx(other.state.log_history[0]["loss"], rel=1e-5)


def test_a_pack_has_no_padding_and_each_shared_opening_once():
    input_ids = torch.tensor([[5, 6, 7, 0, 0], [5, 6, 8, 0, 9], [5, 6, 0, 0, 0], [4, 6, 7, 0, 0], [5, 6, 7, 0, 0]])
    positions = torch.tensor([[1, 2], [3, 4], [1, 0], [2, 0], [3, 0]])
    is_scored = torch.tensor([[1, 1], [1, 1], [1, 0], [1, 0], [1, 0]]).bool()
    batch = {"input_ids": input_ids, "positions": positions, "targets": torch.arange(10).view(5, 2)}
    row, pack = packed(batch | {"in_loss": torch.stack([is_scored, torch.zeros_like(is_scored)], dim=2)})
    assert row["input_ids"].tolist() == [[5, 6, 7, 8, 0, 9, 4, 6, 7, 0]]
    assert row["position_ids"].tolist() == [[0, 1, 2, 2, 3, 4, 0, 1, 2, 3]]
    assert row["positions"].tolist() == [[1, 2, 4, 5, 1, 8, 9]]
    assert row["targets"].tolist() == [[0, 1, 2, 3, 4, 6, 8]]
    assert (pack.lengths, pack.own_lengths) == ([3, 5, 2, 3, 4], [3, 3, 0, 3, 1])


@pytest.mark.parametrize("is_fused", [False, True])
@pytest.mark.parametrize("name", PACKED_ARCHITECTURES)
def test_each_architecture_gets_the_gradients_of_padded_rows(name, is_fused, tmp_path, monkeypatch):
    if is_fused:  # as on a GPU
        monkeypatch.setattr(packed_attention, "_SHORT_ROW", 0)
    assert_packing_changes_nothing(lambda: trainer_of(tiny_model(name), tmp_path, task_prediction=True), monkeypatch)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({"lora": {}}, {"activation_checkpointing": True}),
        ({"lora": {}}, {"activation_checkpointing": True, "activation_checkpointing_kwargs": {"use_reentrant": True}}),
        ({"lora": {"use_dora": True}}, {}),
        ({"name": "mistral", "sliding_window": 40}, {}),  # longer than each row, and shorter than the pack
        ({"name": "gpt2", "n_positions": 40, "scale_attn_by_inverse_layer_idx": True}, {}),
    ],
)
def test_packing_goes_with_other_settings(model, options, tmp_path, monkeypatch):
    assert_packing_changes_nothing(lambda: trainer_of(tiny_model(**model), tmp_path, **options), monkeypatch)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({"name": "mistral", "sliding_window": 8}, {}),
        ({"name": "mixtral", "output_router_logits": True}, {}),
        ({"name": "mamba"}, {}),
        ({"name": "lfm2", "layer_types": ["conv", "full_attention"]}, {}),
        ({"name": "gemma3_text", "use_bidirectional_attention": True}, {}),
        ({"attn_implementation": "eager"}, {}),
        ({"rope_parameters": DYNAMIC_ROPE}, {}),
        ({"lora": {"alora_invocation_tokens": [0]}}, {}),
        ({"virtual_tokens": 2}, {}),
        ({}, {"neftune_noise_alpha": 5}),
    ],
)
def test_what_packing_would_change_stays_padded(model, options, tmp_path):
    trainer = trainer_of(tiny_model(**model), tmp_path, **options)
    rows = rows_read(trainer)
    trainer.train()
    assert rows == [len(EPISODES)]


def test_a_subclass_that_asks_for_outputs_gets_them_by_row(tmp_path):
    class Reading(TaskDescTrainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
            assert outputs.logits.shape[:2] == inputs["targets"].shape
            return loss

    ours = gradients_of(trainer_of(tiny_model(), tmp_path))
    assert (gradients_of(trainer_of(tiny_model(), tmp_path, kind=Reading)) - ours).norm() < 1e-4 * ours.norm()
