"""Sum the training losses between logs. Checkpoints keep the sums, so a resumed run logs what an unbroken one does."""

import json
from pathlib import Path

import torch
from accelerate import Accelerator
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

_FILE = "unlogged_losses.json"
_NAMES = ("answer_loss", "task_loss", "n_shortened", "loss", "anchor_loss")  # in the file's order


class RunningSums(TrainerCallback):
    """The sums of the losses since the last log. They stay on the device until then, so a step never waits for it."""

    def __init__(self, accelerator: Accelerator) -> None:
        self.steps, self._accelerator = 0, accelerator
        self._totals = torch.zeros(len(_NAMES), device=accelerator.device)
        self._by_name = dict(zip(_NAMES, self._totals, strict=True))

    def add(self, **values: torch.Tensor) -> None:
        """Add to the named sums. Each value is this rank's part of one step."""
        for name, value in values.items():
            self._by_name[name].add_(value.detach().to(self._totals.device))

    def take(self) -> dict[str, float]:
        """Return each loss's mean over ranks and steps, and the count `n_shortened`, and start the sums again."""
        totals = dict(zip(_NAMES, self._over_ranks(), strict=True))
        means = {name: total / max(self.steps, 1) for name, total in totals.items()}
        self._totals.zero_()
        self.steps = 0
        return means | {"n_shortened": round(totals["n_shortened"] * self._accelerator.num_processes)}

    def restore(self, checkpoint: str | None) -> None:
        """Load the sums from a checkpoint, if there is one."""
        if checkpoint and (path := Path(checkpoint, _FILE)).exists():
            stored = json.loads(path.read_text())
            self._totals[: len(stored["sums"])].copy_(torch.tensor(stored["sums"]))
            self.steps = stored["steps"]

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        sums, folder = self._over_ranks(), Path(args.output_dir, f"checkpoint-{state.global_step}")
        if args.should_save and folder.is_dir():  # a hyperparameter search saves elsewhere
            (folder / _FILE).write_text(json.dumps({"sums": sums, "steps": self.steps}))

    def _over_ranks(self) -> list[float]:
        return self._accelerator.reduce(self._totals, "mean").tolist()
