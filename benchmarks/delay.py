"""Does a description make a model leave chance later?

python benchmarks/delay.py outputs/delay

A model leaves chance when its accuracy on seen tasks first reaches 0.25. One that never does counts at its last step.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from dip_tests import interval

THRESHOLD = 0.25


def measure(curve):
    """The step at which a curve reaches the threshold, interpolated between evaluations, and where it ends."""
    steps, accuracy = np.r_[0, curve["step"]], np.r_[0, curve["accuracy"]]
    after = int(np.argmax(accuracy >= THRESHOLD))
    step = np.interp(THRESHOLD, accuracy[after - 1 : after + 1], steps[after - 1 : after + 1]) if after else steps[-1]
    return pd.Series({"step": step, "never": float(not after), "accuracy": accuracy[-1]})


def read(folder):
    """A row for each model."""
    rows, curves = (
        pd.read_json(Path(folder, name), lines=True, dtype={"run_id": str})
        for name in ("results.jsonl", "curves.jsonl")
    )
    models = rows.drop_duplicates("run_id").set_index("run_id")
    models = models.assign(skew=models.get("input_skew", 0), is_control=models["control"].notna())
    measured = curves.query("split == 'test_seen'").groupby("run_id").apply(measure)
    return models[["seed", "skew", "is_control", "info_nats"]].join(measured).set_index("seed")


def compare(arm, baseline):
    later = arm["step"] - baseline["step"]
    print(f"    leaves at step {arm['step'].mean():.0f}, {interval(later)}")
    print(f"    later on {(later > 0).sum()} of {len(arm)} seeds, and never on {arm['never'].sum():.0f}")
    print(f"    last accuracy {arm['accuracy'].mean():.2f}, {interval(arm['accuracy'] - baseline['accuracy'])}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sweep")
    for skew, models in read(parser.parse_args().sweep).groupby("skew"):
        for (is_control, nats), arm in models.groupby(["is_control", "info_nats"]):
            print(f"Skew {skew:g}, {nats:.3f} nats{', uninformative' * is_control}")
            compare(arm, models.query("info_nats == 0"))
