"""`taskdesc search` beside APE-style best-of-N and stock GEPA, scored on upstream's untouched `execute` queries.

python benchmarks/search_baselines.py --proposer_endpoint URL [--source DIR] [--calls 400] [--output_dir DIR]

All start from no description, with no examples, and with the description as the system message. Ours tries "Reply with
the output only." unasked, so APE's candidates end with that sentence too, and GEPA starts from it. APE's proposals are
asked for and cleaned as ours are. GEPA's reflections may be cut off, which is counted. `ours` is the description that
the search advises, and `challenger` is the one that it tested, whatever the verdict.
"""

import argparse
import json
import logging
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gepa
import numpy as np
import pandas as pd
from common import hardware
from gepa.adapters.default_adapter.default_adapter import DefaultAdapter

from data_builders.families.instructions.family import Instructions, read_pairs
from data_builders.families.instructions.tasks import TASKS
from data_builders.support.files import write_text
from data_builders.user_files.pairs import sample_of
from hf_taskdesc import Episode, run_search
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.scoring.labels import label_set
from hf_taskdesc.scoring.scorers import score_of
from hf_taskdesc.search import proposals
from hf_taskdesc.search.candidates import ON_FORM, Candidate, with_form
from hf_taskdesc.search.options import SearchOptions
from hf_taskdesc.search.proposer import as_episode_set
from hf_taskdesc.statistics.intervals import ALPHA, mean_of

REPORTED = ["antonyms", "first_word_letter", "larger_animal", "sentiment", "singular_to_plural", "translation_en-fr"]
ROWS, VALIDATION_ROWS, APE_CANDIDATES = 200, 40, 10
GEPA_TOKENS, PROPOSAL_TOKENS = 512, 64
TIMEOUT = 1800  # seconds. A server on a CPU is slow, and has a queue.
WORKING = threading.Lock()  # the answering model takes one batch at a time


def predictor(model, **settings):
    return CheckedPredictor.of(SearchOptions.parse({"model_name_or_path": model, **settings}, {}).predictor)


def ending_on_form(text):
    """Joined as the search joins it, since a text may lack a full stop."""
    return with_form(Candidate(text, "yours")).description


def proposed(proposer, requests):
    """In the requests' order."""
    replies = dict(proposer.predict(as_episode_set(requests).episodes))
    if failed := [reply.raw for reply in replies.values() if reply.status == "failed"]:
        sys.exit(f"The proposer failed: {failed[0]}")  # GEPA would swallow an error, and go on
    return [replies[row] for row in range(len(requests))]


def answered(model, task, description, pairs):
    """Each pair's reply and score."""
    shared = {"description": description, "description_role": "system", "scoring": TASKS[task].scoring}
    episodes = [Episode(query=pair.input, answers=pair.outputs, **shared) for pair in pairs]
    with WORKING:
        predictions = dict(model.predict(episodes))
    scores = (score_of(episode, predictions[row]) for row, episode in enumerate(episodes))
    return [(predictions[row].raw, score.value if score else 0.0) for row, score in enumerate(scores)]


class Reflector:
    """GEPA's reflections for one task. They are the slow part, so an interrupted run finds them in a file."""

    def __init__(self, model, path):
        self.model, self.path, self.given = model, path, []
        self.stored = json.loads(path.read_text()) if path.exists() else {}

    def __call__(self, prompt):
        if prompt not in self.stored:
            (reply,) = proposed(self.model, [proposals.Request(prompt, ())])
            self.stored[prompt] = {"text": reply.raw, "was_cut": reply.status == "cut_off"}
            write_text(self.path, json.dumps(self.stored))
        self.given.append(self.stored[prompt])
        return self.given[-1]["text"]


class Adapter(DefaultAdapter):
    """GEPA's own adapter, with our scorer, and with each batch in one pass."""

    def __init__(self, model, task):
        super().__init__(model=str)
        self.answering, self.task, self.calls = model, task, 0

    def evaluate(self, batch, candidate, capture_traces=False):
        replies = answered(self.answering, self.task, candidate["system"], [row["pair"] for row in batch])
        self.calls += len(batch)
        traces = []
        for row, (reply, score) in zip(batch, replies, strict=True):
            verdict = "correct." if score else f"incorrect. The correct answer is '{row['pair'].outputs[0]}'."
            traces.append({"data": row, "full_assistant_response": reply, "feedback": f"The response is {verdict}"})
        outputs, scores = zip(*replies, strict=True)
        return gepa.EvaluationBatch(list(outputs), list(scores), traces if capture_traces else None)


class Quiet:
    def log(self, message):
        pass


class Study:
    """Each method gives a description, the calls that it made, and the score that it reports."""

    def __init__(self, args):
        self.args, self.family = args, Instructions(args.seed, args.source)
        self.model, self.notes, self.scores = predictor(args.model), {}, {}
        self.exact = predictor(args.model, dtype="float32")  # in bfloat16, a text's score depends on the machine

    def proposer(self, tokens):
        served = {"endpoint": self.args.proposer_endpoint, "request_timeout": TIMEOUT}
        return predictor(
            self.args.proposer, max_new_tokens=tokens, cache_dir=str(self.args.output_dir / "cache"), **served
        )

    def rows(self, task):
        rng = np.random.default_rng(self.args.seed)
        chosen = sample_of(self.family.known[task], ROWS, rng)
        return [chosen[index] for index in rng.permutation(len(chosen))]

    def none(self, task):
        return "", 0, None

    def form(self, task):
        return ON_FORM, 0, None

    def human(self, task):
        return self.family.descriptions[task]["full"], 0, None

    def human_and_form(self, task):
        return ending_on_form(self.human(task)[0]), 0, None

    def ape(self, task):
        rows = self.rows(task)
        requests = [proposals.to_induce(rows[5 * number : 5 * number + 5], number) for number in range(APE_CANDIDATES)]
        reader = proposals.Reader(rows, label_set([row.outputs for row in rows]), [])
        replies = zip(requests, proposed(self.proposer(PROPOSAL_TOKENS), requests), strict=True)
        read = [reader.read(request, reply.raw, reply.status == "cut_off") for request, reply in replies]
        texts = list(dict.fromkeys(ending_on_form(text) for text, fault in read if not fault)) or [ON_FORM]
        unshown_first = rows[::-1]
        queries = unshown_first[: (self.args.calls - len(requests)) // len(texts)]
        scores = {text: np.mean([score for _, score in answered(self.model, task, text, queries)]) for text in texts}
        best = max(scores, key=scores.get)
        return best, len(requests) + len(texts) * len(queries), scores[best]

    def gepa(self, task):
        rows = [{"input": pair.input, "pair": pair} for pair in self.rows(task)]
        adapter = Adapter(self.model, task)
        reflector = Reflector(self.proposer(GEPA_TOKENS), self.args.output_dir / f"{task}-reflections.json")

        def is_spent(_):
            print(f"{task}, gepa: {adapter.calls} answers and {len(reflector.given)} reflections so far", flush=True)
            return adapter.calls + len(reflector.given) >= self.args.calls

        result = gepa.optimize(
            {"system": ON_FORM},
            rows[VALIDATION_ROWS:],
            rows[:VALIDATION_ROWS],
            adapter=adapter,
            reflection_lm=reflector,
            stop_callbacks=is_spent,
            logger=Quiet(),
            seed=self.args.seed,
        )
        self.notes["gepa", task] = {
            "reflections": len(reflector.given),
            "cut_off": sum(each["was_cut"] for each in reflector.given),
            "kept": len(result.candidates) - 1,
        }
        reported = result.val_aggregate_scores[result.best_idx]
        return result.best_candidate["system"], adapter.calls + len(reflector.given), reported

    def search(self, task, share):
        return run_search(
            [{"input": pair.input, "output": pair.outputs} for pair in self.rows(task)],
            model_name_or_path=self.args.model,
            proposer_model=self.args.proposer,
            proposer_endpoint=self.args.proposer_endpoint,
            proposer_max_tokens=PROPOSAL_TOKENS,
            request_timeout=TIMEOUT,
            cache_dir=str(self.args.output_dir / f"cache-{share}"),  # a reply from another method would be free
            description_role="system",
            scoring=TASKS[task].scoring,
            shots=0,
            max_calls=int(self.args.calls * share),
            seed=self.args.seed,
            output_dir=self.args.output_dir / f"{task}-{share}",
        )

    def ours(self, task, share=1):
        found = self.search(task, share)
        return found["description"], found["calls"], found["accuracy" if found["description"] else "baseline_accuracy"]

    def challenger(self, task, share=1):
        found = self.search(task, share)
        return found["challenger"]["text"], found["calls"], found["accuracy"]

    def challenger_at_half(self, task):
        return self.challenger(task, 0.5)

    def ours_at_half(self, task):
        return self.ours(task, 0.5)

    def measure(self, method, task):
        description, calls, reported = getattr(self, method)(task)
        if (task, description) not in self.scores:
            queries = read_pairs("execute", task, self.args.source)
            self.scores[task, description] = [score for _, score in answered(self.exact, task, description, queries)]
        scores = self.scores[task, description]
        row = {"method": method, "task": task, "calls": calls, "reported": reported, "scores": scores}
        row |= self.notes.get((method, task), {})
        with WORKING, (self.args.output_dir / "results.jsonl").open("a") as file:
            file.write(json.dumps(row | {"description": description, "hardware": hardware()}) + "\n")
        print(f"{task}, {method}: {np.mean(scores):.2f} after {calls} calls, with {description!r}", flush=True)


def print_table(results):
    """Each task is one search, so an interval over tasks also covers the luck of searching."""
    results = results.assign(accuracy=results["scores"].map(np.mean))
    table = results.pivot(index="task", columns="method", values="accuracy")
    means = results.groupby("method")[["accuracy", "reported", "calls"]].mean().T
    print(pd.concat([table, means]).round(2).to_string())
    for method in table.columns.drop("gepa") if "gepa" in table else ():
        if len(differences := (table[method] - table["gepa"]).dropna()) > 1:
            value, low, high = mean_of(differences.to_numpy(), ALPHA)
            print(f"{method} − gepa: {value:+.2f} [{low:+.2f}, {high:+.2f}] over {len(differences)} tasks")


def main():
    methods = [
        "none",
        "form",
        "human",
        "human_and_form",
        "ours_at_half",
        "ours",
        "challenger_at_half",
        "challenger",
        "ape",
        "gepa",
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--proposer", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--proposer_endpoint", required=True, help="where it is served. GEPA asks for six at once")
    parser.add_argument("--tasks", nargs="+", default=REPORTED)
    parser.add_argument("--methods", nargs="+", default=methods, choices=methods)
    parser.add_argument("--calls", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--source", help="a local copy of upstream")
    parser.add_argument(
        "--output_dir", type=Path, default=Path("outputs/search-baselines"), help="it goes on from here"
    )
    args = parser.parse_args()
    logging.getLogger("hf_taskdesc").setLevel(logging.WARNING)

    args.output_dir /= f"{Path(args.model).name},{Path(args.proposer).name},calls={args.calls},seed={args.seed}"
    args.output_dir.mkdir(parents=True, exist_ok=True)
    study, path = Study(args), args.output_dir / "results.jsonl"
    done = {(row["method"], row["task"]) for row in map(json.loads, path.open())} if path.exists() else set()
    for method in args.methods:
        tasks = [task for task in args.tasks if (method, task) not in done]
        with ThreadPoolExecutor(len(args.tasks) if method == "gepa" else 1) as pool:
            list(pool.map(study.measure, [method] * len(tasks), tasks))
    print_table(pd.read_json(path, lines=True))


if __name__ == "__main__":
    main()
