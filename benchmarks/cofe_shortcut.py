"""Does a CoFE model go on doing its training tasks when it is shown an unseen one?

python benchmarks/cofe_shortcut.py SWEEP_DIR [--source DIR]

`trained_slot` is the share of replies on unseen tasks that are wrong, and would have been right for a training task of
the same category.
"""

import argparse
from pathlib import Path

import pandas as pd

from data_builders.families.cofe import cofe_splits, read_cases
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store import runs


def case_of(episode_id):
    return episode_id.partition("-")[0]


def measure(folder, source):
    recipe = Recipe.stored(runs.training_record(str(folder))["settings"])
    seen = cofe_splits(read_cases(recipe.data.cofe_variant, source), 0, recipe.data_seed)["test_seen"]
    trained = {(case_of(episode.id), episode.answers[0]) for episode in seen}
    replies = pd.read_parquet(folder / runs.PREDICTIONS).query("probe.isna() and split == 'test'")
    gives_trained = [not row.correct and (case_of(row.id), row.prediction) in trained for row in replies.itertuples()]
    return {
        **{key: recipe.flat[key] for key in ("seed", "task_prediction", "condition", "description_dropout")},
        "unseen": replies["score"].mean(),
        "trained_slot": sum(gives_trained) / len(replies),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("--source", help="a local copy of upstream")
    args = parser.parse_args()
    folders = sorted(path.parent for path in args.sweep.glob(f"runs/*/{runs.RESULTS}"))
    print(pd.DataFrame([measure(folder, args.source) for folder in folders]).round(2).to_string(index=False))
