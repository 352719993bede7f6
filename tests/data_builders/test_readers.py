"""Built datasets in the real TRL and lm-eval. `make test-slow` installs those for it."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from datasets import load_dataset
from helpers import ROOT, python, rows_of
from transformers import AutoTokenizer

from data_builders.episodes import as_episodes
from hf_taskdesc import build_family, build_pairs, build_synthetic, run_eval
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.settings.predictor_parts import PromptSettings

pytestmark = pytest.mark.slow
needs_trl = pytest.mark.skipif(not find_spec("trl"), reason="TRL is not installed.")
needs_lm_eval = pytest.mark.skipif(not find_spec("lm_eval"), reason="lm-eval is not installed.")

AWKWARD = f"{Path(__file__).with_name('awkward_tasks.py')}:Awkward"
GPT2 = "distilbert/distilgpt2"


@needs_trl
@pytest.mark.parametrize("config", ["system", "turns"])
def test_trl_trains_on_the_tokens_that_we_train_on(config, tiny_llama, tmp_path):
    from trl import SFTConfig, SFTTrainer

    episodes = build_family(tmp_path / "episodes", task_family=AWKWARD, shots=2)
    messages = build_family(tmp_path / "messages", task_family=AWKWARD, shots=2, format="messages")
    settings = {"max_steps": 4, "learning_rate": 0.01, "logging_steps": 1, "use_cpu": True, "bf16": False}
    arguments = SFTConfig(str(tmp_path / "run"), save_strategy="no", report_to="none", **settings)
    trainer = SFTTrainer(tiny_llama, arguments, train_dataset=load_dataset(str(messages), config, split="train"))
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[-1] < losses[0] - 1

    tokenizer = AutoTokenizer.from_pretrained(tiny_llama)
    encoding = TextEncoding(tokenizer, PromptSettings(prompt_format="chat"), 1024)
    rows = as_episodes(load_dataset(str(episodes), config, split="train"))
    for episode, theirs in zip(rows, trainer.train_dataset["input_ids"], strict=True):
        # The template has a newline after the token that ends the last turn.
        assert theirs == [*encoding.sequence(episode, False).input_ids, *tokenizer("\n").input_ids]


def asked_by_both(folder, model, configs, shots):
    """Run the card's command on a moved folder, and yield each of lm-eval's samples with our prediction."""
    folder = folder.rename(folder.with_name("moved here"))
    command = re.search(r"^lm_eval .*", (folder / "README.md").read_text(encoding="utf-8"), re.MULTILINE)[0]
    logs = folder.with_name("logs")
    more = ["--device", "cpu", "--batch_size", 8, "--log_samples", "--output_path", logs]
    python("-m", *shlex.split(command.replace("MODEL", model)), *more, cwd=folder)
    for config in configs:
        run = folder.with_name(f"run-{config}")
        settings = {"dataset_config": config, "shots": shots, "prompt_format": "plain", "eval_splits": ["test"]}
        run_eval(model_name_or_path=model, dataset_name=folder, output_dir=run, dtype="float32", **settings)
        ours = pd.read_parquet(run / "predictions.parquet").set_index("id")
        (log,) = logs.glob(f"*/samples_taskdesc-test-{config}_*.jsonl")
        samples = rows_of(log)
        assert len(samples) == len(ours)
        yield from ((sample, ours.loc[sample["doc"]["id"]]) for sample in samples)


@needs_lm_eval
@pytest.mark.parametrize("family", ["synthetic", "awkward"])
def test_lm_eval_ranks_choices_as_we_do(family, tiny_gpt2, tmp_path):
    if family == "synthetic":
        folder = build_synthetic(tmp_path / "data", p=11, info_nats=4.605, size=1, test_size=8, shots=3)
        model, configs = GPT2, ["nats_4.605"]
    else:
        folder = build_family(tmp_path / "data", task_family=AWKWARD, task_options={"ranked": True}, shots=3)
        model, configs = tiny_gpt2, ["plain", "none", "system", "whole", "turns", "lm_eval"]
    scores = set()
    for sample, ours in asked_by_both(folder, model, configs, 3):
        choices, logprobs = sample["doc"]["choices"], [float(logprob) for logprob, _ in sample["filtered_resps"]]
        assert {"1", "10"} <= set(choices)
        assert (choices[np.argmax(logprobs)], sample["acc"]) == (ours["prediction"], ours["score"])
        assert logprobs[choices.index(ours["answers"][0])] == pytest.approx(ours["answer_logprob"], abs=1e-3)
        scores.add(sample["acc"])
    assert 1 in scores


@needs_lm_eval
def test_lm_eval_generates_our_answers(tmp_path):
    verbs = pd.read_csv(ROOT / "examples/past_tense.csv")["input"][:40]
    texts = [f'{{{{ "{verb}" }}}}' for verb in verbs]
    pairs = [{"input": text, "output": text if number % 3 else "other"} for number, text in enumerate(texts)]
    options = {"descriptions": {"full": "Copy the input's {braces}."}, "scoring": "exact", "test_share": 0.3}
    folder = build_pairs(tmp_path / "data", source=pd.DataFrame(pairs), shots=4, **options)
    scores = set()
    for sample, ours in asked_by_both(folder, GPT2, ["full", "none"], 4):
        assert (sample["filtered_resps"], sample["exact_match"]) == ([ours["prediction"]], ours["score"])
        scores.add(sample["exact_match"])
    assert scores == {0, 1}
