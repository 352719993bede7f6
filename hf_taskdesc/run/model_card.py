"""Write the model card, README.md, of a trained or a merged model. It has only what may be published."""

from contextlib import suppress
from pathlib import Path

import yaml
from huggingface_hub import metadata_load
from transformers import AutoModelForImageTextToText, AutoTokenizer

from data_builders.episodes import MATCHINGS, SCORINGS, Episode
from data_builders.errors import TaskDescError
from data_builders.publishing.cards import escaped, fenced, markdown_table
from data_builders.store.folder import OutputFolder
from data_builders.store.records import Record
from data_builders.store.secrets import PRIVATE
from data_builders.support.files import is_hub_id, write_text
from data_builders.support.terminal import printable
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models.encodings import TEXT_MARKS, new_kind
from hf_taskdesc.models.pretrained import ModelSource, locate, model_class
from hf_taskdesc.models.render import render_prompt
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.results.summary import Row
from hf_taskdesc.settings.built_ins import MARK
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import published, runs
from hf_taskdesc.store.columns import LOSS

_PURPOSE = (
    "Trained with hf-taskdesc, to study whether a task description helps or hurts in-context learning. "
    "It is a research model, of no use beyond that task."
)
_FINE_TUNED = "Fine-tuned with hf-taskdesc."
_FORM = "It was trained on prompts of this form, which `hf_taskdesc.render_prompt` writes for any episode:"
_BASE_LICENCE = "The base model's licence applies."


def write_model_card(folder: OutputFolder, recipe: Recipe, data: Data, results: list[Row]) -> None:
    """Say what the model is, how to load and prompt it, how it scored and how it was trained."""
    settings = published.settings_of(recipe.flat, published.hub_ids(recipe))
    results = published.results_of(results, settings)
    base, is_adapter = settings["model_name_or_path"], (folder.path / "adapter_config.json").exists()
    library, loader = ("peft", "AutoPeftModelForCausalLM") if is_adapter else ("transformers", "AutoModelForCausalLM")
    source = locate(recipe.model) if base else None
    if source and model_class(source) is AutoModelForImageTextToText:
        library, loader = "transformers", "AutoModelForImageTextToText"
    columns = [key for key in ("split", "task", "condition", "shots", "n") if key in results[0]]
    rows = [
        [*(row[key] for key in columns), _figure(row["accuracy"]), _figure(row.get(LOSS))]
        for row in results
        if not row.get("probe")
    ]
    name = _named(results[0]["model"], "A local model") + (" with LoRA" if is_adapter else "")
    purpose = _FINE_TUNED if recipe.has_own_data else _PURPOSE
    encoding = Encoding if base else new_kind(recipe.prompt, data)
    form = folder.read().get("prompt_form")
    metadata = _scores(title := f"{name}, trained on {_named(results[0]['dataset'], 'private data')}", results)
    metadata |= _licence_of(source) if source else {}
    sections = [
        _header("peft" if is_adapter else library, base, settings["dataset_name"], metadata),
        f"# {title}",
        f"{purpose} {_BASE_LICENCE}" if base else purpose,
        "## Use",
        f'```python\nfrom {library} import {loader}\n\nmodel = {loader}.from_pretrained("REPO_OR_FOLDER")\n```',
        f"{_FORM}\n\n{fenced('text', form)}" if form else encoding.explanation(data.example),
        "## Results",
        "These are of the saved weights. `test` is held out. `test_seen`, if any, has the training tasks. "
        f"`accuracy` is the mean score under {_named(results[0]['scoring'], 'custom')} scoring.",
        markdown_table([*columns, "accuracy", "loss"], rows),
        "## Recipe",
        fenced("yaml", yaml.safe_dump({key: settings[key] for key in recipe.changed}).rstrip()),
    ]
    with folder.writing() as staged:
        write_text(staged / "README.md", printable("\n\n".join(sections)) + "\n")


def write_merged_card(folder: Path, source: ModelSource) -> None:
    """Write the card of a model that `taskdesc merge` has made."""
    base = source.base if is_hub_id(source.base) else PRIVATE
    header = _header("transformers", base, None, _licence_of(source))
    title = f"# {_named(base, 'A local model')}, merged with a LoRA adapter"
    write_text(
        folder / "README.md",
        printable(f"{header}\n\n{title}\n\n{_FINE_TUNED} {_BASE_LICENCE}\n"),
    )


def prompt_form(folder: Path, recipe: Recipe, example: Episode) -> str | None:
    """Render a fine-tuned model's prompt with placeholders, since the card may be published and the data private."""
    if not (recipe.training.do_train and recipe.model.model_name_or_path):
        return None
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=recipe.model.trust_remote_code)
    if tokenizer.init_kwargs.get(MARK) not in TEXT_MARKS:
        return None
    examples = [("{example input}", "{example output}")][: len(example.examples)]
    form = Episode(
        description=example.description and "{description}",
        description_role=example.description_role,
        fixed_turns=[("{fixed input}", "{fixed output}")][: len(example.fixed_turns)],
        examples=examples,
        query="{input}",
        user_messages=[*(given for given, _ in examples), "{input}"] if example.user_messages else (),
        answers=["?"],
    )
    return render_prompt(form, tokenizer)


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _licence_of(source: ModelSource) -> Record:
    """Return the licence in the base's card. Only a published base gives its own licence's name and address."""
    keys = ("license", "license_name", "license_link") if is_hub_id(source.base) else ("license",)
    with suppress(TaskDescError, ValueError, yaml.YAMLError):  # a finished run needs no card of its base
        if path := runs.file_of_model(source.base, source.base_revision, "README.md"):
            found = metadata_load(path) or {}
            if str(found.get("license_link")).startswith("http"):
                return {key: found[key] for key in keys if key in found}
            return {key: found[key] for key in keys[:2] if key in found}  # the link is to a file of that repo
    return {}


def _scores(title: str, results: list[Row]) -> Record:
    """Return the Hub's `model-index`: the score on each split with the most examples, over all of its tasks."""
    own = [row for row in results if not row.get("probe") and row["n"]]
    most, listed = max((row["shots"] for row in own), default=0), []
    for split in dict.fromkeys(row["split"] for row in own):
        rows = [row for row in own if (row["split"], row["shots"]) == (split, most)]
        score = sum(row["accuracy"] * row["n"] for row in rows) / sum(row["n"] for row in rows)
        name = "private" if rows[0]["dataset"] == PRIVATE else rows[0]["dataset"]
        dataset = {"type": name, "name": name, "split": split}
        scoring = rows[0]["scoring"]
        kind = "accuracy" if scoring in MATCHINGS else scoring if scoring in SCORINGS else "score"
        metrics = [{"type": kind, "value": round(score, 4)}]
        listed.append({"task": {"type": "text-generation"}, "dataset": dataset, "metrics": metrics})
    return {"model-index": [{"name": title, "results": listed}]}


def _header(library: str, base: str | None, dataset: str | None, more: Record) -> str:
    header = {"library_name": library, "pipeline_tag": "text-generation", "tags": ["hf-taskdesc"], **more}
    named = {"base_model": base, "datasets": dataset}
    header |= {key: [name] for key, name in named.items() if name not in (None, PRIVATE)}
    return f"---\n{yaml.safe_dump(header)}---"


def _named(name: str, if_private: str) -> str:
    return if_private if name == PRIVATE else escaped(name)
