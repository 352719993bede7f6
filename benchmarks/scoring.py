"""Scoring against lm-eval (the `benchmarks` extra), with the same model object, prompts and greedy answers.

python benchmarks/scoring.py [--task audit|cofe] [--model NAME] [--dtype TYPE] [--queries N] [--batch_sizes N ...]
                             [--rounds N] [--source DIR]
python benchmarks/scoring.py --task memory    the peak memory of `taskdesc audit`, at --queries and at ten times that
"""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import arguments, hardware

from data_builders.support.files import packaged
from data_builders.user_files.asked import read_pairs
from data_builders.user_files.descriptions import read_descriptions
from hf_taskdesc.audit.plan import Plan, texts_to_test
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models.loading import model_to_score
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.scoring.replies import parse_reply
from hf_taskdesc.settings.audit_and_search_parts import AuditSettings
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.settings.predictor_parts import ModelSettings, PromptSettings

PAIRS, DESCRIPTIONS = (packaged(f"examples/past_tense.{suffix}") for suffix in ("csv", "yaml"))


def audit_episodes(options):
    """One description and one draw of ten examples."""
    settings = AuditSettings(shots=[10], max_eval_samples=options.queries)
    texts = texts_to_test(read_descriptions(DESCRIPTIONS), {}, controls=False)
    plan = Plan.of("past_tense", [options.model], read_pairs(PAIRS), texts, settings, shared_draws=1)
    return plan.episode_set(plan.arms[1]).episodes


def cofe_episodes(options):
    settings = {"task_family": "cofe", "shots": 10, "max_eval_samples": options.queries, "do_train": False}
    settings |= {"model_name_or_path": options.model, "source": options.source or None}
    return load_data(load_recipe(settings, {})).tests["test"]


def timed(function, *args):
    start = time.perf_counter()
    return function(*args), time.perf_counter() - start


def compare(options, episodes):
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    prompt = PromptSettings(eval_method="generate")
    settings = ModelSettings(model_name_or_path=options.model, dtype=options.dtype)
    model, encoding = model_to_score(settings, prompt, "cpu")
    prompts = [encoding.prompt(episode) for episode in episodes]
    # One limit for all, or lm-eval would batch by limit.
    until = {"until": ["\n"], "max_gen_toks": max(each.reply_length for each in prompts)}
    texts = [encoding.tokenizer.decode(each.input_ids) for each in prompts]
    requests = [Instance("generate_until", {}, (text, until), index) for index, text in enumerate(texts)]

    def ours(episodes):
        found = LocalPredictor(model, encoding, AuditSettings.per_device_eval_batch_size).predict(episodes)
        return [prediction.answer for _, prediction in sorted(found)]

    def theirs(batch_size):
        harness = HFLM(model, tokenizer=encoding.tokenizer, batch_size=batch_size, device="cpu")
        replies, seconds = timed(harness.generate_until, requests, True)
        return [parse_reply(episode, reply).answer for episode, reply in zip(episodes, replies, strict=True)], seconds

    ours(episodes[:2])
    # In turns, so that a machine's slow spells fall on all of them.
    rounds = [[timed(ours, episodes), *map(theirs, options.batch_sizes)] for _ in range(options.rounds)]
    (answers, seconds), *others = (zip(*each, strict=True) for each in zip(*rounds, strict=True))
    length = sum(len(each.input_ids) for each in prompts) / len(prompts)
    print(f"{hardware()}\n{options.model}, {model.dtype}, {len(episodes)} prompts of {length:.0f} tokens")
    print(f"ours: {statistics.median(seconds):.1f} s")
    for batch_size, (replies, slower) in zip(options.batch_sizes, others, strict=True):
        same = sum(mine == other for mine, other in zip(answers[0], replies[0], strict=True))
        ratios = sorted(other / mine for mine, other in zip(seconds, slower, strict=True))
        print(
            f"lm-eval, batch {batch_size}: {statistics.median(slower):.1f} s, {statistics.median(ratios):.2f} times "
            f"ours ({ratios[0]:.2f} to {ratios[-1]:.2f}), {same} equal answers"
        )


def peak_megabytes(options, queries):
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "sums.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("input", "output"), *((f"{n} + 1", n + 1) for n in range(100, queries + 120))])
        Path(folder, "sums.yaml").write_text("add: Add the two numbers.")
        settings = f"sums.csv --descriptions sums.yaml --shots 10 --repeats 2 --max_eval_samples {queries}".split()
        command = ["audit", *settings, "--model_name_or_path", options.model, "--output_dir", "out"]
        process = subprocess.Popen(
            [sys.executable, "-m", "hf_taskdesc", *command], cwd=folder, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The audit failed.")
        return usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


if __name__ == "__main__":
    defaults = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "queries": 64, "batch_sizes": [1, 8, 32], "source": ""}
    options, _ = arguments(__doc__, task="audit", dtype="auto", rounds=3, **defaults)
    if options.task == "memory":
        few, many = (peak_megabytes(options, options.queries * factor) for factor in (1, 10))
        print(
            f"{options.queries} queries: {few:.0f} MB. Ten times as many: {many:.0f} MB, {many / few:.2f} times that."
        )
    else:
        compare(options, {"audit": audit_episodes, "cofe": cofe_episodes}[options.task](options))
