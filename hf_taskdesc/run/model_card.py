"""Write the model card, README.md, of a trained or a merged model."""

from pathlib import Path

import yaml
from transformers import AutoTokenizer

from data_builders.cards import escaped, fenced, for_a_card, markdown_table, without_folder
from data_builders.episodes import Episode
from data_builders.files import write_text
from data_builders.plugins import short_name
from data_builders.terminal import printable
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models.encodings import TEXT_MARKS, new_kind
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.prompts.render import render_prompt
from hf_taskdesc.results.columns import LOSS
from hf_taskdesc.results.summary import Row
from hf_taskdesc.settings.built_ins import MARK
from hf_taskdesc.settings.recipe import Recipe

_PURPOSE = (
    "Trained with hf-taskdesc, to study whether a task description helps or hurts in-context learning. "
    "It is a research model, of no use beyond that task."
)
_FINE_TUNED = "Fine-tuned with hf-taskdesc."
_FORM = "It was trained on prompts of this form, which `hf_taskdesc.render_prompt` writes for any episode:"
_BASE_LICENCE = "The base model's licence applies."


def write_model_card(
    folder: Path, recipe: Recipe, data: Data, results: list[Row], is_adapter: bool, form: str | None = None
) -> None:
    """Say what the model is, how to load and prompt it, how it scored and how it was trained."""
    base = recipe.model.model_name_or_path
    library, loader = ("peft", "AutoPeftModelForCausalLM") if is_adapter else ("transformers", "AutoModelForCausalLM")
    columns = [key for key in ("split", "task", "condition", "shots", "n") if key in results[0]]
    rows = [
        [*(row[key] for key in columns), _figure(row["accuracy"]), _figure(row.get(LOSS))]
        for row in results
        if not row.get("probe")
    ]
    name = without_folder(results[0]["model"]) + (" with LoRA" if is_adapter else "")
    scoring = " or ".join(sorted({short_name(each.scoring) for its in data.tests.values() for each in its}))
    purpose = _FINE_TUNED if recipe.has_own_data else _PURPOSE
    encoding = Encoding if base else new_kind(recipe.prompt, data)
    sections = [
        _header(library, base, recipe.data.dataset_name),
        f"# {escaped(name)}, trained on {escaped(without_folder(data.name))}",
        f"{purpose} {_BASE_LICENCE}" if base else purpose,
        "## Use",
        f'```python\nfrom {library} import {loader}\n\nmodel = {loader}.from_pretrained("REPO_OR_FOLDER")\n```',
        f"{_FORM}\n\n{fenced('text', form)}" if form else encoding.explanation(data.example),
        "## Results",
        "These are of the final weights. `test` is held out. `test_seen`, if any, has the training tasks. "
        f"`accuracy` is the mean score under {escaped(scoring)} scoring.",
        markdown_table([*columns, "accuracy", "loss"], rows),
        "## Recipe",
        fenced("yaml", yaml.safe_dump(for_a_card(recipe.changed)).rstrip()),
    ]
    write_text(folder / "README.md", printable("\n\n".join(sections)) + "\n")


def write_merged_card(folder: Path, base: str) -> None:
    """Write the card of a model that `taskdesc merge` has made."""
    title = f"# {escaped(without_folder(base))}, merged with a LoRA adapter"
    write_text(
        folder / "README.md",
        printable(f"{_header('transformers', base)}\n\n{title}\n\n{_FINE_TUNED} {_BASE_LICENCE}\n"),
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


def _header(library: str, base: str | None, dataset: str | None = None) -> str:
    header = {"library_name": library, "pipeline_tag": "text-generation", "tags": ["hf-taskdesc"]}
    # The Hub refuses a card that names a local folder here.
    named = {"base_model": base, "datasets": dataset}
    header |= {
        key: [name] for key, name in named.items() if name and name == without_folder(name) and not Path(name).exists()
    }
    return f"---\n{yaml.safe_dump(header)}---"
