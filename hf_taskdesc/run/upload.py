"""Upload a finished run or a merged model."""

from pathlib import Path

from huggingface_hub import HfApi
from transformers import TrainingArguments

from data_builders.publishing import hub
from data_builders.store.folder import OutputFolder
from data_builders.store.records import MODEL_FILES, as_json_lines, files_matching, read_rows
from data_builders.support.terminal import say
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models.fingerprint import check_weights
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.run.model_card import write_model_card
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import published, runs
from hf_taskdesc.training.hub import check_base, repo_name, tell_of_words


def create_repo(recipe: Recipe, args: TrainingArguments) -> str:
    """Create the repo with its branch, and return its id. It runs before training, so a missing login costs no time."""
    if recipe.model.model_name_or_path:
        source = locate(recipe.model)
        if source.is_adapter or recipe.adapter.use_peft:
            check_base(source.base)
    with hub.hub_errors(f"Cannot create {repo_name(args)} on the Hub", "Or leave out push_to_hub."):
        repo = hub.create_repo(repo_name(args), "model", args.hub_private_repo)
        if args.hub_revision not in (None, "main"):
            HfApi().create_branch(repo, branch=args.hub_revision, exist_ok=True)
    return repo


def upload_run(folder: OutputFolder, repo: str, recipe: Recipe, args: TrainingArguments, data: Data) -> None:
    """Upload a run's model, card and scores."""
    results, on_the_hub = read_rows(folder.path / runs.RESULTS), published.hub_ids(recipe)
    write_model_card(folder, recipe, data, results)  # an earlier release's may name the user's files
    settings = published.settings_of(recipe.flat, on_the_hub)
    curves = (published.public_columns(row, settings) for row in read_rows(folder.path / runs.CURVES))
    files = {
        **_model_and_card(folder, published.has_public_words(recipe)),
        **published.record_files(folder.path, on_the_hub),
        runs.RESULTS: as_json_lines(published.results_of(results, settings)).encode(),
        runs.CURVES: as_json_lines(curves).encode(),
    }
    _upload(folder.path, repo, files, "End of training", args.hub_revision)


def upload_merged(folder: OutputFolder, repo: str) -> None:
    """Upload a merged model and its card. Its run's names may have been paths where it ran, so none is published."""
    files = {**_model_and_card(folder, False), **published.record_files(folder.path, ())}
    _upload(folder.path, repo, files, "Merged model")


def _model_and_card(folder: OutputFolder, has_public_words: bool) -> hub.Files:
    check_weights(folder.path)
    ours = set(files_matching(folder.path, MODEL_FILES)) & folder.read()["files"].keys()
    return published.model_files(folder.path, [*sorted(ours), "README.md"], has_public_words)


def _upload(folder: Path, repo: str, files: hub.Files, message: str, revision: str | None = None) -> None:
    with hub.hub_errors(
        f"Cannot upload to {repo}", f"The model is whole in {folder}, and the same command uploads it."
    ):
        hub.upload(repo, files, published.STALE, message, revision=revision)
    say(f"Uploaded the model in {folder} to {repo}.")
    tell_of_words(folder, files, repo)
