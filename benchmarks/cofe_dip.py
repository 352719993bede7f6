"""Does CoFE's dip recur on other seeds, survive dropout, and shrink with more training tasks?

python benchmarks/cofe_dip.py outputs/cofe_dip outputs/cofe_nine_tasks

Models of four and of nine training tasks are compared on the tasks that are unseen by both.
"""

import argparse
from pathlib import Path

import pandas as pd
from dip_tests import interval


def model_of(row):
    dropout = f", dropout {row['train_dropout']}" if row["train_dropout"] else ""
    return row["train_condition"] + dropout + ("" if pd.isna(row["probe"]) else ", withheld")


def accuracies(folder):
    """The accuracy on each seed's unseen tasks, with a column for each model and way to test it."""
    rows = pd.read_json(Path(folder, "results.jsonl"), lines=True).query("split == 'test'")
    rows = rows.assign(model=rows.apply(model_of, axis=1))
    return rows.pivot(index=["seed", "task"], columns="model", values="accuracy")


def against_none(four):
    by_seed = four.groupby("seed").mean()
    print(by_seed.T.round(3).to_string(), end="\n\n")
    for model in by_seed.columns.drop("none"):
        print(f"{model} − none: {interval(by_seed[model] - by_seed['none'])}")


def four_against_nine(four, nine):
    levels = ["none", "partial"]
    both = pd.concat({"four": four[levels], "nine": nine[levels]}, axis=1, join="inner")
    by_seed = both.groupby("seed").mean()
    print("", both.to_string(), by_seed.round(2).to_string(), sep="\n\n", end="\n\n")
    dips = {name: by_seed[name]["partial"] - by_seed[name]["none"] for name in ("four", "nine")}
    for name, dip in dips.items():
        print(f"partial − none, with {name} training tasks: {interval(dip)}")
    print(f"Their difference: {interval(dips['nine'] - dips['four'])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("four", help="the folder of recipes/findings/cofe.yaml")
    parser.add_argument("nine", nargs="?", help="the folder of recipes/findings/cofe_nine_tasks.yaml")
    options = parser.parse_args()
    four = accuracies(options.four)
    against_none(four)
    if options.nine:
        four_against_nine(four, accuracies(options.nine))
