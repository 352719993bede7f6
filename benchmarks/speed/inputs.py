"""Write the files that the jobs read. They are made from examples/routing.csv, so nothing is downloaded but models."""

import csv
import json
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[2]
PROMPTS = ROOT / "examples/routing_bare.yaml"
TICKETS = list(csv.DictReader((ROOT / "examples/routing.csv").read_text().splitlines()))
ESSAYS = ("Write an email about this:", "Tell a short story about this:", "Say why this happens:", "Answer this:")


@dataclass(frozen=True)
class Work:
    """One job's input, and the folder that holds it."""

    job: str
    shape: str
    size: int
    model: str
    dtype: str
    folder: str

    @property
    def data(self):
        return f"{self.folder}/data"

    @property
    def file(self):
        return f"{self.data}/train.jsonl"

    @property
    def output(self):
        return f"{self.folder}/output"

    @property
    def new_tokens(self):
        return 128 if self.shape == "long" else 8

    @property
    def bf16(self):
        return self.dtype == "bfloat16"

    def rows(self):
        return list(map(json.loads, Path(self.file).read_text().splitlines()))


def message(role, content):
    return {"role": role, "content": content}


def answered(prompt, reply):
    return {"prompt": prompt, "completion": [message("assistant", reply)]}


def some_sentences(rng, count):
    return " ".join(each["input"] for each in rng.sample(TICKETS, count))


def shared(ticket, rng):
    """One long prompt for all rows, and a reply of one word."""
    *opening, _ = yaml.safe_load(PROMPTS.read_text())["production"]["messages"]
    return answered([*opening, message("user", ticket["input"])], ticket["output"])


def apart(ticket, rng):
    """Ten examples of its own in each prompt, as in CoFE, and a reply of one word."""
    lines = [f"{each['input']} → {each['output']}" for each in rng.sample(TICKETS, 10)]
    return answered([message("user", "\n".join([*lines, f"{ticket['input']} →"]))], ticket["output"])


def long(ticket, rng):
    """A short prompt, and a reply of 40 to 250 tokens."""
    return answered(
        [message("user", f"{rng.choice(ESSAYS)} {ticket['input']}")], some_sentences(rng, rng.randint(3, 20))
    )


def turns(ticket, rng):
    """Ten exchanges."""
    return {"messages": [message(role, some_sentences(rng, 1)) for role in ("user", "assistant") * 10]}


def write_rows(work):
    """`size` training rows, and the one test row that the command line needs."""
    rng, row_of = random.Random(0), {each.__name__: each for each in (shared, apart, long, turns)}[work.shape]
    tickets = rng.sample(TICKETS, len(TICKETS))
    test, *train = (row_of(tickets[number % len(tickets)], rng) for number in range(work.size + 1))
    Path(work.data).mkdir()
    for split, rows in (("train", train), ("test", [test])):
        Path(work.data, f"{split}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def write_tickets(work):
    Path(work.data).mkdir()
    Path(work.file).write_text("".join(f"{json.dumps(row)}\n" for row in TICKETS[: work.size]))


def write_adapter(work):
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    config = LoraConfig(task_type="CAUSAL_LM", r=16, target_modules="all-linear", init_lora_weights=False)
    get_peft_model(AutoModelForCausalLM.from_pretrained(work.model), config).save_pretrained(work.data)


def write_results(work):
    """The first `size` seeds of the headline study."""
    shutil.copytree(ROOT / "docs/findings/no_leak", work.data)
    results = list(map(json.loads, Path(work.data, "results.jsonl").read_text().splitlines()))
    seeds = sorted({row["seed"] for row in results})[: work.size]
    kept = {row["run_id"] for row in results if row["seed"] in seeds}
    for path in Path(work.data).glob("*.jsonl"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(line for line in lines if json.loads(line)["run_id"] in kept))
