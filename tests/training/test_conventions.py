"""What a user of `Trainer` expects of metrics, and the prompt's format as an argument."""

import numpy as np
import pytest
import torch
from helpers import ROOT, text_episode
from tiny_models import EPISODES, tiny_model, trainer_of

from hf_taskdesc import TaskDescConfig, TaskDescError, TaskDescTrainer


@pytest.mark.parametrize("virtual_tokens", [0, 2])
def test_logits_and_labels_come_as_for_any_causal_model(virtual_tokens, tmp_path):
    def mean_loss(evaluation):
        logits, labels = map(torch.from_numpy, evaluation)
        return {"own_loss": torch.nn.functional.cross_entropy(logits[:, :-1].mT, labels[:, 1:]).item()}

    parts = {"compute_metrics": mean_loss, "preprocess_logits_for_metrics": lambda logits, labels: logits}
    model = tiny_model(virtual_tokens=virtual_tokens)
    trainer = trainer_of(model, tmp_path, parts=parts, per_device_eval_batch_size=2)
    expected = trainer_of(model, tmp_path).evaluate(EPISODES)["eval_loss"]
    logits, _, metrics = trainer.predict(EPISODES)
    assert (metrics["test_own_loss"], metrics["test_loss"]) == pytest.approx((expected, expected))

    read = torch.tensor([trainer.encoding.encode(EPISODES[1]).input_ids[:-1]])
    own = model(input_ids=read).logits[0, virtual_tokens:]
    torch.testing.assert_close(torch.from_numpy(logits[1, : len(own)]), own)


def test_without_a_function_for_logits_metrics_get_the_tokens_of_the_answer(tmp_path):
    seen = []
    trainer = trainer_of(tiny_model(), tmp_path, parts={"compute_metrics": lambda each: seen.append(each) or {}})
    trainer.evaluate(EPISODES)
    ((predicted, labels),) = seen
    assert predicted.dtype == np.int64 and np.array_equal(predicted == -100, labels == -100)
    assert trainer.processing_class.decode(labels[0][labels[0] != -100]).startswith("g h")


@pytest.mark.parametrize(
    ("form", "opening"),
    [("auto", "<|im_start|>"), ("chat", "<|im_start|>"), ("plain", "Give the second"), ("vicuna", "A chat between")],
)
def test_the_prompt_format_is_an_argument(form, opening, tiny_llama, tmp_path):
    trainer = TaskDescTrainer(tiny_llama, TaskDescConfig(output_dir=tmp_path, use_cpu=True, prompt_format=form))
    assert trainer.processing_class.decode(trainer.data_collator([text_episode()])["input_ids"][0]).startswith(opening)


def test_an_unknown_prompt_format_is_refused(tmp_path):
    with pytest.raises(TaskDescError, match="no prompt_format 'alpaca'"):
        TaskDescConfig(output_dir=tmp_path, prompt_format="alpaca")


@pytest.mark.parametrize("release", ["a85879e", "f9026b6"])
def test_stored_arguments_have_the_default_format(release):
    args = torch.load(ROOT / "tests/released" / release / "adapter/training_args.bin", weights_only=False)
    assert args.prompt_format == args.to_dict()["prompt_format"] == "auto"
