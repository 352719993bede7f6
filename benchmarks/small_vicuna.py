"""Does a tuned model do more than copy an example's answer?

python benchmarks/small_vicuna.py outputs/small_vicuna/*

Each run is set against the first, on the same queries. A query is new if no example has its input.
"""

import argparse
from pathlib import Path

import pandas as pd
from dip_tests import interval

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    found = {
        f"{run.name}, {level}": rows.set_index("id")
        for run in parser.parse_args().runs
        for level, rows in pd.read_parquet(run / "predictions.parquet").groupby("condition")
    }
    first = next(iter(found.values()))
    is_new = ~first["repeated_query"]
    for name, rows in found.items():
        for part, chosen in {"all": slice(None), "new": is_new, "new and clean": is_new & ~first["leaked"]}.items():
            scores = rows["score"][chosen]
            print(f"{name}, {len(scores)} {part}: {scores.mean():.2f}, {interval(scores - first['score'][chosen])}")
