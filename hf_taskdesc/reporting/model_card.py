"""A trained model's README.md."""

from pathlib import Path
from typing import Any

import yaml

from data_builders.files import write_text
from hf_taskdesc.recipe import Recipe

_TOKENS = """
## Input

Tokens are separated by spaces: `a_low a_high b_low b_high op`, then `x y r` for each example, then the query's `x y`.
The next token is the answer, r = (a·x op b·y) mod {p}.
"""


def write_model_card(folder: Path, recipe: Recipe, results: list[dict[str, Any]]) -> None:
    header = {"library_name": "transformers", "pipeline_tag": "text-generation", "tags": ["hf-taskdesc"]}
    lines = [
        f"| {row['split']} | {row['condition']} | {row['shots']} | {row['n']} | {row['accuracy']:.3f} |"
        for row in results
    ]
    sections = [
        f"---\n{yaml.safe_dump(header)}---",
        f"# {results[0]['model']}, trained on {results[0]['dataset']}",
        "Trained with hf-taskdesc, to study whether a task description helps or hurts in-context learning. "
        "It is a research model, of no use beyond that task.",
        _TOKENS.format(p=recipe.data.p).strip(),
        "## Results",
        "Query accuracy of the final weights. `test` holds unseen tasks, and `test_seen` the training tasks.",
        "\n".join(["| Split | Condition | Examples | Episodes | Accuracy |", "|---|---|---|---|---|", *lines]),
        "## Recipe",
        f"```yaml\n{yaml.safe_dump(recipe.identity)}```",
    ]
    write_text(folder / "README.md", "\n\n".join(sections) + "\n")
