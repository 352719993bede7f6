"""Push a model and its run's files to the Hub. Trainer would upload all of `output_dir`, whatever else lies there."""

from pathlib import Path
from typing import Any

from huggingface_hub import CommitInfo, HfApi
from transformers import Trainer, TrainingArguments
from transformers.trainer_utils import HubStrategy
from transformers.utils import PushInProgress

from data_builders import hub
from data_builders.cards import without_folder
from data_builders.errors import TaskDescError
from data_builders.store.folder import RUN, TRAINED_ON, OutputFolder
from data_builders.store.records import MODEL_FILES, REPORT_FILES, files_matching
from data_builders.terminal import say
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs

_ABOUT_THE_RUN = (RUN, TRAINED_ON, runs.RESULTS, runs.CURVES, runs.PREDICTIONS)
# What a checkpoint holds beside the model.
_TRAINING_STATE = (
    *("trainer_state.json", "unlogged_losses.json", "optimizer.pt", "optimizer.bin", "scheduler.pt", "scaler.pt"),
    *("rng_state*.pth", "pytorch_model_fsdp.bin", "*_0/*.distcp", "*_0/.metadata", "global_step*/*.pt", "latest"),
)


class ListedPushes(Trainer):
    """A Trainer that uploads only the files it has saved, and removes the repo's earlier model in the same commit."""

    push_in_progress: PushInProgress | None
    record_files: tuple[str, ...] = ()  # of a recipe's run, which go with each checkpoint's model

    def init_hf_repo(self, *args: Any, **kwargs: Any) -> None:
        for config in getattr(self.model, "peft_config", {}).values():
            _check_base(config.base_model_name_or_path)
        super().init_hf_repo(*args, **kwargs)

    def push_to_hub(
        self,
        commit_message: str | None = "End of training",
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        private: bool | None = None,
        **kwargs: Any,
    ) -> CommitInfo | None:
        """Save the model and its card, and upload those. `kwargs` are for `create_model_card`."""
        self.callback_handler.on_push_begin(self.args, self.state, self.control)
        folder, token = Path(self.args.output_dir), token or self.args.hub_token
        if getattr(self, "hub_model_id", None) is None:
            self.init_hf_repo(token=token, private=private)
        before = _written_at(folder)
        self.save_model(_internal_call=True)
        if not self.is_world_process_zero():
            return None
        self.create_model_card(**{"model_name": self.hub_model_id.rpartition("/")[2], **kwargs})
        saved = [name for name, time in _written_at(folder).items() if time != before.get(name)]
        self._finish_current_push()
        options = {"commit_message": commit_message, "token": token, "revision": revision or self.args.hub_revision}
        stale = [*MODEL_FILES, *_ABOUT_THE_RUN]
        return hub.upload(
            folder, [*saved, "README.md"], stale, repo_id=self.hub_model_id, run_as_future=not blocking, **options
        )

    def _push_from_checkpoint(self, checkpoint_folder: str) -> None:
        args, checkpoint = self.args, Path(checkpoint_folder)
        if not self.is_world_process_zero() or args.hub_strategy == HubStrategy.END:
            return
        pending = self.push_in_progress if self.push_in_progress and not self.push_in_progress.is_done() else None
        if pending and not args.hub_always_push:
            return
        self.callback_handler.on_push_begin(args, self.state, self.control)
        options = {"repo_id": self.hub_model_id, "token": args.hub_token, "revision": args.hub_revision}
        options |= {"commit_message": f"Training in progress, step {self.state.global_step}", "run_as_future": True}
        jobs, model = list(pending.jobs) if pending else [], files_matching(checkpoint, MODEL_FILES)
        if any(name.endswith(".safetensors") for name in model):  # a sharded checkpoint has no whole model
            if self.record_files and self.push_in_progress is None:
                jobs.append(hub.upload(checkpoint.parent, self.record_files, [], **options))
            jobs.append(
                hub.upload(checkpoint, model, {*MODEL_FILES, *_ABOUT_THE_RUN} - {*self.record_files}, **options)
            )
        if args.hub_strategy in (HubStrategy.CHECKPOINT, HubStrategy.ALL_CHECKPOINTS):
            place = "last-checkpoint" if args.hub_strategy == HubStrategy.CHECKPOINT else checkpoint.name
            whole = [*model, *files_matching(checkpoint, _TRAINING_STATE)]
            jobs.append(hub.upload(checkpoint, whole, MODEL_FILES, path_in_repo=place, **options))
        self.push_in_progress = PushInProgress(jobs)


def create_repo(recipe: Recipe, args: TrainingArguments) -> str:
    """Create the repo with its branch, and return its id. It runs before training, so a missing login costs no time."""
    if recipe.model.model_name_or_path:
        source = locate(recipe.model)
        if source.is_adapter or recipe.adapter.use_peft:
            _check_base(source.base)
    name = args.hub_model_id or Path(args.output_dir).resolve().name
    with hub.hub_errors(f"Cannot create {name} on the Hub", "Or leave out push_to_hub."):
        repo = hub.create_repo(name, "model", args.hub_private_repo)
        if args.hub_revision not in (None, "main"):
            HfApi().create_branch(repo, branch=args.hub_revision, exist_ok=True)
    return repo


def upload_run(folder: OutputFolder, repo: str, args: TrainingArguments, with_predictions: bool) -> None:
    """Upload a run's model, card, record and results. Its predictions quote the rows that were scored."""
    files = {*folder.read()["files"], *_ABOUT_THE_RUN} - set(files_matching(folder.path, REPORT_FILES))
    if not with_predictions:
        files.remove(runs.PREDICTIONS)
    with hub.hub_errors(
        f"Cannot upload to {repo}", f"The run is whole in {folder.path}, and the same command uploads it."
    ):
        options = {"repo_id": repo, "revision": args.hub_revision, "commit_message": "End of training"}
        hub.upload(folder.path, files, [*MODEL_FILES, *_ABOUT_THE_RUN], **options)
    say(f"Uploaded {folder.path} to {repo}.")


def _check_base(base: str | None) -> None:
    if base and (base != without_folder(base) or Path(base).is_dir()):
        raise TaskDescError(
            f"An adapter names its base, and nobody else could load {base}. Push that model and train from its Hub id, "
            "or leave out push_to_hub and publish what `taskdesc merge` makes."
        )


def _written_at(folder: Path) -> dict[str, int]:
    return {name: (folder / name).stat().st_mtime_ns for name in files_matching(folder, MODEL_FILES)}
