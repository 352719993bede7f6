"""Write the task files with which lm-eval asks a dataset's episodes, in the plain prompt format.

A file holds fixed templates and no text from the rows, which lm-eval only ever fills in as values.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from data_builders.episodes import TEST_SPLITS
from data_builders.publishing.cards import Written, fenced

FOLDER = "lm_eval"
FILES = f"{FOLDER}/*.yaml"

_ONE_LINE_SCORINGS = {"exact", "normalised", "word_set"}
_SPARE_TOKENS = 16

# `wording.prompt_text(episode, "plain")`, as a template. A test holds the two equal.
_PROMPT = r"""
{%- set is_whole_prompt = description_role is defined -%}
{%- set questions = user_messages if is_whole_prompt else [] -%}
{%- set earlier = earlier_turns if is_whole_prompt and earlier_turns is defined else [] -%}
{%- set fixed = fixed_turns if is_whole_prompt and fixed_turns is defined else [] -%}
{%- set conversation -%}
  {%- for turn in fixed -%}
    {{ turn.input ~ "\nOutput: " ~ turn.output ~ "\n" }}
  {%- endfor -%}
  {%- for example in examples -%}
    {{ questions[loop.index0] if questions else "Input: " ~ example.input }}{{ "\nOutput: " ~ example.output ~ "\n" }}
  {%- endfor -%}
  {%- for turn in earlier -%}
    {{ turn.input ~ "\nOutput: " ~ turn.output ~ "\n" }}
  {%- endfor -%}
  {{ questions[-1] if questions else "Input: " ~ query }}{{ "\nOutput:" }}
{%- endset -%}
{%- set first = fixed or ([] if examples else earlier) -%}
{%- set opening = first[0].input if first else questions[0] if questions else "Input: " -%}
{%- set is_system = is_whole_prompt and description_role == "system" -%}
{{ description | trim }}{{ "\n\n" if description | trim and (opening or is_system) else "" }}{{ conversation -}}
""".lstrip()
# lm-eval reads these three as Python literals. The newline after a choice keeps "1" from passing for the start of "10".
_CHOICES = r"""{{ choices | map("regex_replace", "\\Z", "\n") | list }}"""
_RIGHT_CHOICES = "[{% for choice in choices %}{% if choice in answers %}{{ loop.index0 }}, {% endif %}{% endfor %}]"
_ANSWERS = """{{ answers | map("trim") | list }}"""


@dataclass
class _Survey:
    """What a split's task file depends on."""

    has_choices: bool = True  # in every row
    spans_lines: bool = False  # more than a reply's first line is scored, in any row
    longest_answer: int = 0  # in bytes, since no text has more tokens than bytes


class _Dumper(yaml.SafeDumper):
    """A writer that keeps a template's lines as they are."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if text == _PROMPT else '"' if "\n" in text else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def write_tasks(dataset: Path, configs: Mapping[str, Written]) -> None:
    """Write a task for each test split of each config, into the folder that holds their Parquet files."""
    (dataset / FOLDER).mkdir(exist_ok=True)  # a config may have that name
    for config, written in configs.items():
        for split in TEST_SPLITS:
            if written.rows.get(split):
                task = _task(config, split, written.files[split], _survey(dataset, written.files[split]))
                text = yaml.dump(task, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
                (dataset / FOLDER / f"{split}-{config}.yaml").write_text(text, encoding="utf-8")


def usage(configs: Mapping[str, Written]) -> str:
    """Return a card's section on how to run the tasks."""
    first = next(iter(configs))
    command = f"lm_eval --model hf --model_args pretrained=MODEL --include_path {FOLDER} --tasks {_tag('test')}"
    seen = f", and `{_tag('test_seen')}` the split `test_seen`" if configs[first].rows.get("test_seen") else ""
    paragraphs = [
        "## Scoring with lm-eval",
        "Run this in the dataset's folder. `hf download REPO --repo-type dataset --local-dir DIR` fetches one.",
        fenced("sh", command),
        f"That asks the split `test` of every config. `{_tag('test')}-{first}` asks one config{seen}. Choices are "
        "ranked. A generated answer must equal an accepted one, whatever the row's `scoring`, so under any scorer "
        "but `exact` the score differs from hf-taskdesc's.",
    ]
    return "\n\n".join(paragraphs)


def _tag(split: str) -> str:
    return f"taskdesc-{split}"


def _task(config: str, split: str, files: Sequence[str], survey: _Survey) -> dict[str, Any]:
    return {
        "task": f"{_tag(split)}-{config}",
        "tag": _tag(split),
        # The paths start at the working directory, so the folder may move. The training split is never read.
        "dataset_path": "parquet",
        "dataset_kwargs": {"data_files": {split: list(files)}},
        "test_split": split,
        "num_fewshot": 0,  # each row has its own examples
        "doc_to_text": _PROMPT,
        **(_ranked() if survey.has_choices else _generated(survey)),
        "metadata": {"version": 1},
    }


def _ranked() -> dict[str, Any]:
    return {
        "output_type": "multiple_choice",
        "doc_to_choice": _CHOICES,
        "doc_to_target": _RIGHT_CHOICES,
        "metric_list": [_mean_of("acc")],
    }


def _generated(survey: _Survey) -> dict[str, Any]:
    # A reply may open with an empty line, so a filter finds its first line, and no newline stops it.
    answer = r"(?s)\S.*" if survey.spans_lines else r"\S.*"
    filters = [{"function": "regex", "regex_pattern": answer}, {"function": "take_first"}]
    limit = survey.longest_answer + _SPARE_TOKENS
    return {
        "output_type": "generate_until",
        "doc_to_target": _ANSWERS,
        "generation_kwargs": {"until": ["\nInput:"], "do_sample": False, "max_gen_toks": limit},
        "filter_list": [{"name": "answer", "filter": filters}],
        "metric_list": [_mean_of("exact_match")],
    }


def _mean_of(metric: str) -> dict[str, Any]:
    return {"metric": metric, "aggregation": "mean", "higher_is_better": True}


def _survey(dataset: Path, files: Sequence[str]) -> _Survey:
    survey = _Survey()
    for table in _tables(dataset, files):
        answers = pc.list_flatten(table["answers"])
        survey.has_choices &= pc.min(pc.list_value_length(table["choices"])).as_py() > 0
        survey.spans_lines |= pc.any(pc.match_substring_regex(answers, r'\n|^\{"')).as_py()
        survey.spans_lines |= not _ONE_LINE_SCORINGS.issuperset(pc.unique(table["scoring"]).to_pylist())
        survey.longest_answer = max(survey.longest_answer, pc.max(pc.binary_length(answers)).as_py())
    return survey


def _tables(dataset: Path, files: Sequence[str]) -> Iterator[pa.Table]:
    """Read the rows in the parts in which they were written, so that a split of any size takes little memory."""
    for name in files:
        with pq.ParquetFile(dataset / name) as file:
            for group in range(file.num_row_groups):
                yield file.read_row_group(group, ["answers", "choices", "scoring"])
