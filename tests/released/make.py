"""Stores one of everything with a release's own code, for `test_released.py` to open with today's.

It imports today's internals, so run it when a release is made:

git archive RELEASE | tar -x -C OLD && PYTHONPATH=OLD:tests python -P tests/released/make.py tests/released/RELEASE
"""

import hashlib
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from helpers import TINY
from servers import completion, serving

import hf_taskdesc
from hf_taskdesc.config.grid import load_grid

PORT = 28431  # a reply cache is keyed by its URL
DECODER = TINY | {"n_embd": 8, "max_eval_samples": 8}
PAIRS = {"c": "C", "c sharp": "C#", "f": "F", "f sharp": "F#", "go": "went", "eat": "ate", "x": "y", "u": "v"}
ABLATED = {"careful": "Take care. Be brief.\n\nNow go."}


def model(request):
    """Drops each sharp and quotes each verb as code, unless told to take care. It never answers for x."""
    texts = [message["content"] for message in json.loads(request.body)["messages"]]
    query = texts[-1].rpartition("Input: ")[2]
    careless = {"c sharp": "C", "f sharp": "F", "go": "`went`"}
    if "Take care." in texts[0]:
        return completion("" if query == "x" else PAIRS[query])
    return completion(careless.get(query, PAIRS[query]))


def ablated_reply(request):
    """Right for three queries in four, by the length of the whole request."""
    messages = json.loads(request.body)["messages"]
    is_right = sum(len(message["content"]) for message in messages) % 4
    return PAIRS[messages[-1]["content"].rpartition("Input: ")[2]] if is_right else "no"


def summary_of(recipes):
    ids = [recipe.run_id for recipe in recipes]
    return {"first": ids[0], "cells": len(ids), "all": hashlib.sha256(" ".join(ids).encode()).hexdigest()[:16]}


def run_ids():
    root = Path(hf_taskdesc.__file__).parent.parent
    paths = sorted(root.glob("recipes/**/*.yaml"))
    return {path.relative_to(root).as_posix(): summary_of(load_grid(path, {}).recipes()) for path in paths}


def store_everything():
    Path("run_ids.json").write_text(json.dumps(run_ids(), indent=1) + "\n")
    Path("pairs.csv").write_text("input,output\n" + "".join(f"{key},{value}\n" for key, value in PAIRS.items()))
    Path("descriptions.yaml").write_text("careful: Take care.\n")

    resumable = DECODER | {"optim": "muon", "eval_strategy": "steps", "eval_steps": 2}
    hf_taskdesc.run_train(resumable, output_dir="run", save_steps=2)
    shutil.copytree("run/checkpoint-2", "interrupted/checkpoint-2")
    shutil.copy("run/run.json", "interrupted")
    for checkpoint in Path("run").glob("checkpoint-*"):
        shutil.rmtree(checkpoint)

    plain = DECODER | {"save_strategy": "no"}
    hf_taskdesc.run_train(plain, output_dir="adapter", model_name_or_path="run", use_peft=True, lora_r=2)
    hf_taskdesc.run_sweep(plain, output_dir="sweep", info_nats=[0, 1.386], dataloader_drop_last=True)
    hf_taskdesc.build_pairs("dataset", source="pairs.csv", descriptions="descriptions.yaml", shots=1, test_share=0.75)
    with serving(model, PORT) as url:
        served = {"model_name_or_path": "m", "endpoint": url, "cache_dir": "cache"}
        hf_taskdesc.run_audit("pairs.csv", "descriptions.yaml", output_dir="audit", shots=[0], **served)
        hf_taskdesc.run_eval(dataset_name="dataset", condition="none", shots=0, output_dir="eval", **served)
    store_ablated_audit()


def store_ablated_audit():
    """With examples, the default draws, and a description whose layout an ablation could change."""
    with (
        serving(lambda request: completion(ablated_reply(request)), PORT) as url,
        tempfile.TemporaryDirectory() as cache,
    ):
        served = {"model_name_or_path": "m", "endpoint": url, "cache_dir": cache}
        hf_taskdesc.run_audit("pairs.csv", ABLATED, output_dir="ablated", shots=[1], ablate=True, **served)
    record = Path("ablated/run.json")
    record.write_text(record.read_text().replace(cache, "cache"))


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        store_everything()
        # An adapter records where its base is. Reports can be drawn again.
        for path in [Path("adapter/adapter_config.json"), Path("adapter/README.md")]:
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
        shutil.copytree(folder, target, ignore=shutil.ignore_patterns("report.html", "figures", ".*", "*.log"))
