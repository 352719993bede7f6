"""Why a CoFE model errs on unseen tasks: has it not learnt its training tasks, or does it go on doing them?

python benchmarks/cofe_shortcut.py SWEEP_DIR [--queries 200] [--source DIR]

`seen` is the accuracy on the training tasks, with test queries. `trained_slot` is the share of replies on unseen tasks
that are wrong, and would have been right for a training task of the same category.
"""

import argparse
import io
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import pandas as pd

from data_builders.families.cofe import TARGETS, cofe_splits, description_of, episode_of, read_cases
from hf_taskdesc import run_eval
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs


def case_of(episode, cases):
    return cases[int(episode.id.partition("-")[0])]


def trained_slots(splits, cases):
    """For each test episode's id, the answer under each target that its category was trained with."""
    trained = {(each.metadata["category"], each.metadata["target"]) for each in splits["train"]}
    slots = {}
    for episode in splits["test"]:
        case = case_of(episode, cases)
        targets = [target for target in TARGETS if (case.category, target) in trained]
        slots[episode.id] = {target: case.slots[TARGETS.index(target)] for target in targets}
    return slots


def seen_rows(splits, cases, slots, shots, level):
    rows = {}
    for episode in splits["test"]:
        case = case_of(episode, cases)
        for target in slots[episode.id]:
            seen = episode_of(case, target, shots)
            rows[seen.id] = {
                "task": seen.task,
                "description": description_of(case.category, target, level),
                "examples": [{"input": text, "output": answer} for text, answer in seen.examples],
                "query": seen.query,
                "answers": seen.answers,
            }
    return pd.DataFrame(rows.values())


def measure(folder, source, queries):
    recipe = Recipe.stored(runs.training_record(str(folder))["settings"])
    cases = {case.number: case for case in read_cases(recipe.data.cofe_variant, source)}
    shots, level = recipe.data.shots, recipe.data.condition
    splits = cofe_splits(list(cases.values()), shots, recipe.data_seed)
    slots = trained_slots(splits, cases)
    replies = pd.read_parquet(folder / runs.PREDICTIONS).query("probe.isna()")
    is_trained_slot = [not row.correct and row.prediction in slots[row.id].values() for row in replies.itertuples()]
    with tempfile.TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()):
        seen = run_eval(
            {"shots": shots, "max_eval_samples": queries},
            dataset={"test": seen_rows(splits, cases, slots, shots, level)},
            model_name_or_path=folder,
            output_dir=scratch,
        )
    return {
        **{key: recipe.flat[key] for key in ("seed", "task_prediction", "condition", "description_dropout")},
        "seen": (seen["accuracy"] * seen["n"]).sum() / seen["n"].sum(),
        "unseen": replies["score"].mean(),
        "trained_slot": sum(is_trained_slot) / len(replies),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--queries", type=int, default=200)
    parser.add_argument("--source", help="a local copy of upstream")
    args = parser.parse_args()
    folders = sorted(path.parent for path in args.sweep.glob(f"runs/*/{runs.RESULTS}"))
    lines = [measure(folder, args.source, args.queries) for folder in folders]
    print(pd.DataFrame(lines).round(2).to_string(index=False))
