"""Write a public task as a fine-tuning file in Alpaca's shape, with rewordings of its instruction.

python benchmarks/instruction_data.py --output_dir DIR [--task TASK] [--rows N] [--source DIR]

The rows and instructions are by Honovich et al. (2022). The rewordings are the shortest and the longest of the other
instructions that their annotators wrote for the task. The task `parses` has long answers: its rows are the deeply
nested sentences of CoFE (An et al. 2023) with their logical forms, and its instructions are model-written.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import yaml

from data_builders.families import cofe
from data_builders.families.instructions.family import UPSTREAM, read_pairs
from data_builders.families.instructions.tasks import TASKS
from data_builders.user_files.pairs import Pair, sample_of

PARSE = [
    "Write the logical form of the sentence, as PREDICATE ( AGENT , THEME , RECIPIENT ).",
    "Parse this.",
    "Turn the sentence into a logical form in capitals, with each verb's agent, theme and recipient in brackets.",
]


def parses(source: str | None) -> list[Pair]:
    def read(text: str) -> list[Pair]:
        rows = (row for row in map(json.loads, text.splitlines()) if row["category"] == "Deeper Nesting")
        return [Pair.of(row["context"].rpartition("input:")[2].strip(), [row["ground_truth"]]) for row in rows]

    return cofe.UPSTREAM.read("cofe/only_primitive_coverage.json", source, read)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--output_dir", type=Path, required=True)
    parser.add_argument("--task", default="antonyms", choices=[*TASKS, "parses"])
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--source", help="a local copy of upstream, in place of a download")
    options = parser.parse_args()

    if options.task == "parses":
        (instruction, *others), pairs = PARSE, parses(options.source)
    else:
        others = UPSTREAM.read(f"data/annotations/{options.task}.json", options.source, json.loads)["annotations"]
        instruction, pairs = (
            others.pop(TASKS[options.task].annotation),
            read_pairs("induce", options.task, options.source),
        )
    pairs = sample_of(pairs, options.rows, np.random.default_rng(0))
    rows = [{"instruction": instruction, "input": pair.input, "output": pair.outputs[0]} for pair in pairs]
    options.output_dir.mkdir(parents=True, exist_ok=True)
    (options.output_dir / f"{options.task}.json").write_text(json.dumps(rows, indent=1))
    rewordings = {"short": min(others, key=len), "long": max(others, key=len)}
    (options.output_dir / "rewordings.yaml").write_text(yaml.safe_dump(rewordings, sort_keys=False))
