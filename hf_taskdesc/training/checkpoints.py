"""Resume from whole checkpoints only, and from all of their weights. Trainer alone would silently diverge."""

import shutil
from pathlib import Path

from accelerate import Accelerator
from safetensors import safe_open
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from data_builders.errors import TaskDescError
from data_builders.store.folder import MANIFEST
from data_builders.store.records import read_json, write_json
from data_builders.support.files import checksum
from data_builders.support.terminal import notice


class SealCheckpoints(TrainerCallback):
    """A callback that lists a checkpoint's files with their checksums, once every rank has written its own.

    Only then do older checkpoints go. Trainer would remove them sooner, and count damaged ones among those it keeps.
    """

    def __init__(self, accelerator: Accelerator, keep: int | None) -> None:
        self.accelerator, self.keep = accelerator, keep

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self.accelerator.wait_for_everyone()
        if args.should_save:
            folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
            if not args.save_only_model:
                files = sorted(path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
                write_json(
                    folder / MANIFEST, {"crc32": {str(path.relative_to(folder)): checksum(path) for path in files}}
                )
            if self.keep:
                earlier = [path for path in _newest_first(folder.parent) if step_of(path) <= state.global_step]
                kept = [path for path in earlier if args.save_only_model or (path / MANIFEST).exists()][: self.keep]
                best = folder.with_name(f"checkpoint-{state.best_global_step}")
                for path in set(earlier) - {*kept, best}:
                    shutil.rmtree(path, ignore_errors=True)
        self.accelerator.wait_for_everyone()


class LoadRenamedWeights(TrainerCallback):
    """A callback that loads those weights of a checkpoint which Trainer passes over.

    A mixture of experts or a vision model is saved under other names than it has in memory. Trainer goes by the names
    alone, and so would go on from the untrained weights.
    """

    resumed_from: str | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: PreTrainedModel, **_: object
    ) -> None:
        self._load(model, self.resumed_from)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: PreTrainedModel, **_: object
    ) -> None:
        self._load(model, state.best_model_checkpoint if args.load_best_model_at_end else None)

    def _load(self, model: PreTrainedModel, checkpoint: str | None) -> None:
        files = Path(checkpoint).glob("model*.safetensors") if checkpoint else ()
        saved = {name for file in files for name in safe_open(file, "pt").keys()}  # noqa: SIM118 (it is no dict)
        if saved - model.state_dict().keys():
            model.load_state_dict(type(model).from_pretrained(checkpoint, dtype=model.dtype).state_dict())


def step_of(checkpoint: Path) -> int:
    """Return a checkpoint's step, from its folder's name."""
    return int(checkpoint.name.removeprefix("checkpoint-"))


def choose_checkpoint(folder: Path, wanted: str | None) -> Path | None:
    """Return the newest whole checkpoint, unless `wanted` (`resume_from_checkpoint`) names another, or is false."""
    checkpoints = _newest_first(folder)
    if str(wanted).lower() == "false":
        return None
    if wanted and wanted.lower() != "true":
        if Path(wanted).resolve() not in map(Path.resolve, checkpoints) or not is_whole(Path(wanted)):
            raise TaskDescError(f"resume_from_checkpoint: {wanted} is not a whole checkpoint of the run in {folder}.")
        return Path(wanted)
    for checkpoint in checkpoints:
        if is_whole(checkpoint):
            return checkpoint
        notice(f"Passing over {checkpoint}, which is incomplete or damaged.")
    return None


def is_whole(checkpoint: Path) -> bool:
    """Return whether every file in a checkpoint's manifest still has its checksum."""
    try:
        return all(
            checksum(checkpoint / name) == crc for name, crc in read_json(checkpoint / MANIFEST)["crc32"].items()
        )
    except (OSError, KeyError, TaskDescError):
        return False


def _newest_first(folder: Path) -> list[Path]:
    found = (path for path in folder.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit())
    return sorted(found, key=step_of, reverse=True)
