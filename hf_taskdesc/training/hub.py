"""`push_to_hub`. Trainer's own final push would replace our model card, and come before the results."""

from pathlib import Path

from huggingface_hub import HfApi
from transformers import TrainingArguments

from data_builders import publish
from data_builders.publish import hub_errors
from data_builders.terminal import say


def create_repo(args: TrainingArguments) -> str:
    """Called before training, so that a missing login costs no time."""
    name = args.hub_model_id or Path(args.output_dir).resolve().name
    with hub_errors(f"Cannot create {name} on the Hub", "Or leave out push_to_hub."):
        return publish.create_repo(name, "model", args.hub_private_repo)


def upload_run(folder: Path, repo: str, args: TrainingArguments) -> None:
    """The model, its card and its results, without checkpoints and logs."""
    with hub_errors(f"Cannot upload to {repo}", f"The run is whole in {folder}, and the same command uploads it."):
        HfApi().upload_folder(
            repo_id=repo,
            folder_path=folder,
            revision=args.hub_revision,
            ignore_patterns=["checkpoint-*", ".*", "*.log", "*.out", "*.err", "*.sh"],
            commit_message="End of training",
        )
    say(f"Uploaded {folder} to {repo}.")
