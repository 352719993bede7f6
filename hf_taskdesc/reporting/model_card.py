"""A trained model's README.md."""

from pathlib import Path
from typing import Any

import yaml

from data_builders.cards import escaped, fenced, markdown_table
from data_builders.files import write_text
from hf_taskdesc.data import Data
from hf_taskdesc.recipe import Recipe

_PURPOSE = (
    "Trained with hf-taskdesc, to study whether a task description helps or hurts in-context learning. "
    "It is a research model, of no use beyond that task."
)
_TOKENS = (
    "Tokens are separated by spaces: `a_low a_high b_low b_high op`, then `{0} {1}` for each example, then the query's "
    "`{0}`. The next token is `{1}`, where r = (a·x op b·y) mod {p}."
)
_EQUATIONS = {"pairs": ("x,y", "r"), "equations": ("x,y", "x,y=r")}


def write_model_card(folder: Path, recipe: Recipe, data: Data, results: list[dict[str, Any]]) -> None:
    base, is_adapter = recipe.model.model_name_or_path, (folder / "adapter_config.json").exists()
    library, loader = ("peft", "AutoPeftModelForCausalLM") if is_adapter else ("transformers", "AutoModelForCausalLM")
    columns = [key for key in ("split", "task", "condition", "shots", "n") if key in results[0]]
    rows = [[*(row[key] for key in columns), _accuracy(row)] for row in results if not row.get("probe")]
    sections = [
        _header(library, base, recipe.data.dataset_name),
        f"# {escaped(results[0]['model'])}{' with LoRA' * is_adapter}, trained on {escaped(data.name)}",
        _PURPOSE + " The base model's licence applies." * bool(base),
        "## Use",
        f'```python\nfrom {library} import {loader}\n\nmodel = {loader}.from_pretrained("REPO_OR_FOLDER")\n```',
        "`taskdesc eval` writes prompts in the format that the model was trained on."
        if base
        else _TOKENS.format(*_EQUATIONS.get(recipe["encoding"], ("x y", "r")), p=data.p),
        "## Results",
        "Query accuracy of the final weights. `test` is held out. `test_seen`, if any, has the training tasks.",
        markdown_table([*columns, "accuracy"], rows),
        "## Recipe",
        fenced("yaml", yaml.safe_dump(recipe.identity).rstrip()),
    ]
    write_text(folder / "README.md", "\n\n".join(sections) + "\n")


def write_merged_card(folder: Path, base: str) -> None:
    sections = [_header("transformers", base), f"# {escaped(base)}, merged with a LoRA adapter", _PURPOSE]
    write_text(folder / "README.md", "\n\n".join(sections) + " The base model's licence applies.\n")


def _accuracy(row: dict[str, Any]) -> str:
    return "–" if row["accuracy"] is None else f"{row['accuracy']:.3f}"


def _header(library: str, base: str | None, dataset: str | None = None) -> str:
    header = {"library_name": library, "pipeline_tag": "text-generation", "tags": ["hf-taskdesc"]}
    # The Hub refuses a card that names a local folder here.
    named = {"base_model": base, "datasets": dataset}
    header |= {key: [name] for key, name in named.items() if name and not Path(name).expanduser().exists()}
    return f"---\n{yaml.safe_dump(header)}---"
