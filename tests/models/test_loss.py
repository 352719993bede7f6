"""The loss that is computed in slices is torch's own."""

import pytest
import torch
from tiny_models import tiny_model, trainer_of
from torch.nn import functional

from hf_taskdesc.models import loss
from hf_taskdesc.training import collate


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_slices_give_torchs_own_losses_and_gradients(dtype, smoothing, monkeypatch):
    monkeypatch.setattr(loss, "_LOGITS_IN_CACHE", 4 * 50)
    torch.manual_seed(0)
    logits, targets = torch.randn(3, 7, 50, dtype=dtype, requires_grad=True), torch.randint(50, (3, 7))
    ours = loss.cross_entropy(logits, targets, smoothing)
    own = functional.cross_entropy(logits.float().mT, targets, reduction="none", label_smoothing=smoothing)
    torch.testing.assert_close(ours, own)
    torch.testing.assert_close(*(torch.autograd.grad(each.sin().sum(), logits) for each in (ours, own)))


def test_training_makes_no_float32_copy_of_the_logits_and_a_user_still_gets_one(tmp_path, monkeypatch):
    given = []
    monkeypatch.setattr(collate, "cross_entropy", lambda *each: given.append(each[0]) or loss.cross_entropy(*each))
    trainer = trainer_of(tiny_model(), tmp_path, bf16=True)
    trainer.train()
    assert {each.dtype for each in given} == {torch.bfloat16}
    assert trainer.model(torch.tensor([[2, 3]])).logits.dtype == torch.float32
