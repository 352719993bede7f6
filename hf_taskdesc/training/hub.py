"""Push a model to the Hub from a Trainer, whose own pushing would upload all of `output_dir`."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from types import MappingProxyType
from typing import Any

from huggingface_hub import CommitInfo
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_utils import HubStrategy, TrainOutput

from data_builders.errors import TaskDescError, first_line
from data_builders.publishing import hub
from data_builders.store.records import MODEL_FILES, files_matching
from data_builders.support.files import is_hub_id
from data_builders.support.terminal import notice
from hf_taskdesc.store import published

# What a checkpoint holds beside the model.
_TRAINING_STATE = (
    *("trainer_state.json", "unlogged_losses.json", "optimizer.pt", "scheduler.pt", "scaler.pt", "rng_state*.pth"),
)
_WHOLE_CHECKPOINTS = (HubStrategy.CHECKPOINT, HubStrategy.ALL_CHECKPOINTS)
_IN_ORDER = ThreadPoolExecutor(max_workers=1)


class Pushing(Trainer):
    """A Trainer that uploads only what `published` allows, and removes the repo's earlier model in the same commit.

    `push_to_hub` is off while Trainer's own loop runs, so nothing rests on how that loop would push.
    """

    record_files: hub.Files = MappingProxyType({})  # of a recipe's run, which go with each checkpoint's model
    has_public_words = False
    _pushes_checkpoints = False
    _uploads: tuple[Future[CommitInfo], ...] = ()

    def train(self, *args: Any, **kwargs: Any) -> TrainOutput:
        wanted, self.args.push_to_hub = self.args.push_to_hub, False
        self._pushes_checkpoints = wanted and self.args.hub_strategy != HubStrategy.END
        try:
            output = super().train(*args, **kwargs)
        finally:
            self.args.push_to_hub = wanted
        for error in filter(None, (upload.exception() for upload in self._uploads)):
            notice(f"A checkpoint was not uploaded: {first_line(error)}")
        self._uploads = ()
        return output

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        args = self.args
        for config in getattr(self.model, "peft_config", {}).values():
            check_base(config.base_model_name_or_path)
        if args.hub_strategy in _WHOLE_CHECKPOINTS and (self.is_fsdp_enabled or self.is_deepspeed_enabled):
            raise TaskDescError(
                "A sharded checkpoint records local paths, so it is not uploaded. Leave out hub_strategy."
            )
        if self.is_world_process_zero():
            private = args.hub_private_repo if private is None else private
            self.hub_model_id = hub.create_repo(repo_name(args), "model", private, token or args.hub_token)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> CommitInfo | Future[CommitInfo] | None:
        """Save the model and its card, and upload those. `kwargs` are for `create_model_card`."""
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        if getattr(self, "hub_model_id", None) is None:
            self.init_hf_repo(token=token, private=private)
        folder = Path(self.args.output_dir)
        before = _written_at(folder)
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        self.create_model_card(**{"model_name": self.hub_model_id.rpartition("/")[2], **kwargs})
        saved = [name for name, time in _written_at(folder).items() if time != before.get(name)]
        files = published.model_files(folder, [*saved, "README.md"], self.has_public_words)
        tell_of_words(folder, files, self.hub_model_id)
        upload = self._upload(files, published.STALE, commit_message or "End of training", revision, token)
        return upload.result() if blocking else upload

    def push_checkpoint(self, checkpoint: Path) -> None:
        """Upload a checkpoint in the background, as far as `hub_strategy` asks for that."""
        is_busy = bool(wait(self._uploads, timeout=0).not_done) and not self.args.hub_always_push
        if is_busy or not (self._pushes_checkpoints and self.is_world_process_zero()):
            return
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        message, names = f"Training in progress, step {self.state.global_step}", files_matching(checkpoint, MODEL_FILES)
        if not any(name.endswith(".safetensors") for name in names):  # a sharded checkpoint has no whole model
            return
        files = {**published.model_files(checkpoint, names, self.has_public_words), **self.record_files}
        stale = list(published.STALE)
        if self.args.hub_strategy in _WHOLE_CHECKPOINTS:
            place = "last-checkpoint" if self.args.hub_strategy == HubStrategy.CHECKPOINT else checkpoint.name
            names += files_matching(checkpoint, _TRAINING_STATE)
            whole = published.model_files(checkpoint, names, self.has_public_words)
            files |= {f"{place}/{name}": content for name, content in whole.items()}
            stale.append(f"{place}/*")
        self._uploads += (self._upload(files, stale, message),)

    def _upload(
        self,
        files: hub.Files,
        stale: Iterable[str],
        message: str,
        revision: str | None = None,
        token: str | None = None,
    ) -> Future[CommitInfo]:
        revision, token = revision or self.args.hub_revision, token or self.args.hub_token
        return _IN_ORDER.submit(hub.upload, self.hub_model_id, files, stale, message, revision=revision, token=token)


class PushCheckpoints(TrainerCallback):
    """A callback that has each checkpoint pushed once it is saved."""

    def __init__(self, trainer: Pushing) -> None:
        self._trainer = trainer

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        self._trainer.push_checkpoint(Path(args.output_dir, f"checkpoint-{state.global_step}"))


def repo_name(args: TrainingArguments) -> str:
    """Return the name of the repo that these arguments push to."""
    return args.hub_model_id or Path(args.output_dir).resolve().name


def check_base(base: str | None) -> None:
    """Refuse to publish an adapter whose base is a local folder."""
    if base and not is_hub_id(base):
        raise TaskDescError(
            f"An adapter names its base, and nobody else could load {base}. Push that model and train from its Hub id, "
            "or leave out push_to_hub and publish with `taskdesc merge --push_to_hub`."
        )


def tell_of_words(folder: Path, files: hub.Files, repo: str) -> None:
    """Say so if an upload leaves out the model's vocabulary."""
    if "tokenizer.json" not in files and published.lists_users_words(folder):
        notice(
            "tokenizer.json is not uploaded, since it lists the words of your data. Nobody can prompt the model "
            f"without it. To publish those words, run `hf upload {repo} {folder / 'tokenizer.json'}`."
        )


def _written_at(folder: Path) -> dict[str, int]:
    return {name: (folder / name).stat().st_mtime_ns for name in files_matching(folder, MODEL_FILES)}
