import json
from signal import SIGKILL, SIGTERM

import pytest
import torch
from faults import file_size_limit, full_disk, train
from helpers import TINY, weights_of


def checkpoints(folder):
    return sorted(int(path.parent.name.split("-")[1]) for path in folder.glob("checkpoint-*/manifest.json"))


@pytest.mark.parametrize(
    ("model", "ranks"),
    [
        ("decoder", 2),
        ("lora", 1),
        pytest.param("decoder", 1, marks=pytest.mark.slow),
        pytest.param("lora", 2, marks=pytest.mark.slow),
    ],
)
def test_a_run_that_meets_every_fault_ends_with_the_weights_of_one_that_meets_none(model, ranks, trained, tmp_path):
    recipe = TINY | {"max_steps": 14, "save_steps": 2, "max_eval_samples": 2, "shots": 1, "disable_tqdm": True}
    recipe |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "task_prediction": True}
    if model == "lora":  # on shuffled epochs of four steps, so that the run ends in the middle of one
        recipe |= {"model_name_or_path": str(trained), "use_peft": True, "max_train_samples": 16 * ranks}
    else:
        recipe |= {"optim": "muon", "dropout": 0.1}
    whole, folder = tmp_path / "whole", tmp_path / "broken"
    codes, log = train(recipe | {"output_dir": str(whole)}, ranks)
    assert codes == [0] * ranks, log

    def go_on(*fault):
        codes, log = train(recipe | {"output_dir": str(folder)}, ranks, *fault)
        return codes, log, json.loads((folder / "run.json").read_text())["resumed_from_step"]

    codes, _ = train(recipe | {"output_dir": str(folder)}, ranks, SIGKILL, "compute_loss", 1)
    assert codes[-1] == -SIGKILL and checkpoints(folder) == []

    codes, log, _ = go_on(SIGTERM, "compute_loss", 2)
    assert codes == [-SIGTERM] * ranks and "saved step 3" in log and checkpoints(folder) == [2, 3]

    codes, _, resumed = go_on(SIGKILL, "_save_rng_state", 6)  # in the middle of a checkpoint
    assert codes[-1] == -SIGKILL and resumed == 3 and checkpoints(folder) == [3, 4]

    _, log, resumed = go_on(full_disk, "_save_checkpoint", 10)
    assert "its disk is full" in log and resumed == 4 and checkpoints(folder) == [6, 8]
    (folder / "checkpoint-10/optimizer.pt").unlink()

    _, log, resumed = go_on(file_size_limit, "_save_checkpoint", 12)
    assert "its disk is full" in log and resumed == 8 and checkpoints(folder) == [8, 10]

    damaged = folder / "checkpoint-10/optimizer.pt"
    damaged.write_bytes(damaged.read_bytes()[:-999] + bytes(999))
    codes, log, resumed = go_on(SIGKILL, "_finalize_training", 14)  # after the last checkpoint
    assert codes[-1] == -SIGKILL and "checkpoint-10, which is incomplete or damaged" in log and resumed == 8

    codes, log, resumed = go_on()
    assert codes == [0] * ranks and resumed == 14, log
    name = "adapter_model.safetensors" if model == "lora" else "model.safetensors"
    assert torch.equal(weights_of(folder, name), weights_of(whole, name))
    assert (folder / "results.jsonl").read_text() == (whole / "results.jsonl").read_text()
    assert sorted(path.name for path in folder.glob("checkpoint-*")) == ["checkpoint-12", "checkpoint-14"]
