"""Does CoFE's dip shrink when more training tasks share each partial description?

python benchmarks/cofe_nine_tasks.py outputs/cofe_dip outputs/cofe_nine_tasks

It compares models of four and of nine training tasks, on the tasks that are unseen by both.
"""

import argparse
from pathlib import Path

import pandas as pd
from dip_tests import interval


def accuracies(folder):
    """The accuracy on each seed's unseen tasks, by level, of the models without dropout."""
    rows = pd.read_json(Path(folder, "results.jsonl"), lines=True)
    has_dropout = rows.get("train_dropout", pd.Series(0, rows.index)) > 0
    rows = rows[(rows["split"] == "test") & rows["probe"].isna() & ~has_dropout]
    return rows.pivot(index=["seed", "task"], columns="condition", values="accuracy")[["none", "partial"]]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("four", help="the folder of recipes/findings/cofe.yaml")
    parser.add_argument("nine", help="the folder of recipes/findings/cofe_nine_tasks.yaml")
    options = parser.parse_args()
    both = pd.concat({"four": accuracies(options.four), "nine": accuracies(options.nine)}, axis=1, join="inner")
    by_seed = both.groupby("seed").mean()
    print(both.to_string(), by_seed.round(2).to_string(), sep="\n\n", end="\n\n")
    dips = {name: by_seed[name]["partial"] - by_seed[name]["none"] for name in ("four", "nine")}
    for name, dip in dips.items():
        print(f"partial − none, with {name} training tasks: {interval(dip)}")
    print(f"Their difference: {interval(dips['nine'] - dips['four'])}")
