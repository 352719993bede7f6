"""Write the model card, README.md, of a trained or a merged model."""

from pathlib import Path

import yaml

from data_builders.cards import escaped, fenced, for_a_card, markdown_table, without_folder
from data_builders.files import write_text
from data_builders.terminal import printable
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models.encodings import new_kind
from hf_taskdesc.results.summary import Row
from hf_taskdesc.settings.recipe import Recipe

_PURPOSE = (
    "Trained with hf-taskdesc, to study whether a task description helps or hurts in-context learning. "
    "It is a research model, of no use beyond that task."
)
_BASE_LICENCE = "The base model's licence applies."


def write_model_card(folder: Path, recipe: Recipe, data: Data, results: list[Row], is_adapter: bool) -> None:
    """Say what the model is, how to load it, how it scored and how it was trained."""
    base = recipe.model.model_name_or_path
    library, loader = ("peft", "AutoPeftModelForCausalLM") if is_adapter else ("transformers", "AutoModelForCausalLM")
    columns = [key for key in ("split", "task", "condition", "shots", "n") if key in results[0]]
    rows = [[*(row[key] for key in columns), _accuracy(row)] for row in results if not row.get("probe")]
    name = without_folder(results[0]["model"]) + (" with LoRA" if is_adapter else "")
    sections = [
        _header(library, base, recipe.data.dataset_name),
        f"# {escaped(name)}, trained on {escaped(without_folder(data.name))}",
        f"{_PURPOSE} {_BASE_LICENCE}" if base else _PURPOSE,
        "## Use",
        f'```python\nfrom {library} import {loader}\n\nmodel = {loader}.from_pretrained("REPO_OR_FOLDER")\n```',
        "`taskdesc eval` writes prompts in the format that the model was trained on."
        if base
        else new_kind(recipe.prompt, data).explanation(data.example),
        "## Results",
        "Query accuracy of the final weights. `test` is held out. `test_seen`, if any, has the training tasks.",
        markdown_table([*columns, "accuracy"], rows),
        "## Recipe",
        fenced("yaml", yaml.safe_dump(for_a_card(recipe.changed)).rstrip()),
    ]
    write_text(folder / "README.md", printable("\n\n".join(sections)) + "\n")


def write_merged_card(folder: Path, base: str) -> None:
    """Write the card of a model that `taskdesc merge` has made."""
    title = f"# {escaped(without_folder(base))}, merged with a LoRA adapter"
    write_text(
        folder / "README.md", printable(f"{_header('transformers', base)}\n\n{title}\n\n{_PURPOSE} {_BASE_LICENCE}\n")
    )


def _accuracy(row: Row) -> str:
    return "–" if row["accuracy"] is None else f"{row['accuracy']:.3f}"


def _header(library: str, base: str | None, dataset: str | None = None) -> str:
    header = {"library_name": library, "pipeline_tag": "text-generation", "tags": ["hf-taskdesc"]}
    # The Hub refuses a card that names a local folder here.
    named = {"base_model": base, "datasets": dataset}
    header |= {
        key: [name] for key, name in named.items() if name and name == without_folder(name) and not Path(name).exists()
    }
    return f"---\n{yaml.safe_dump(header)}---"
