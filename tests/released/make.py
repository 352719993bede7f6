"""Stores one of everything with a release's own code, for `test_released.py` to open with today's.

git archive RELEASE | tar -x -C OLD && PYTHONPATH=OLD:tests python -P tests/released/make.py tests/released/RELEASE

An earlier release's folders were made by this file as it stood in the commit that added them.
"""

import itertools
import json
import os
import shutil
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

from helpers import TINY, byte_model
from servers import completion, serving

import hf_taskdesc
from hf_taskdesc import TaskDescError

PORT = 28431  # the endpoint is one of the settings
SERVED = {"model_name_or_path": "m", "endpoint": f"http://127.0.0.1:{PORT}", "concurrency": 1}
DECODER = TINY | {"n_embd": 8, "max_eval_samples": 8}
RESUMABLE = DECODER | {"optim": "muon", "eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
SWEEP = DECODER | {"save_strategy": "no", "info_nats": [0, 1.386], "dataloader_drop_last": True}
WORDS = RESUMABLE | {"dataset_name": "dataset", "condition": "careful", "shots": 1}
del WORDS["p"], WORDS["info_nats"]
DATASET = {"source": "pairs.csv", "descriptions": "descriptions.yaml", "shots": 1, "test_share": 0.75}
PAIRS = {"c": "C", "c sharp": "C#", "f": "F", "f sharp": "F#", "go": "went", "eat": "ate", "x": "y", "u": "v"}
ABLATED = {"careful": "Take care. Be brief.\n\nNow go."}
NUMBERS = [{"input": f"number {number}", "output": "odd" if number % 2 else "even"} for number in range(30)]

# A user's own files, and models that read text.
TUNED = {"max_steps": 4, "save_steps": 2, "per_device_train_batch_size": 2, "learning_rate": 0.01, "max_new_tokens": 4}
OWN = TUNED | {"dataset_name": "alpaca.jsonl", "model_name_or_path": "base", "eval_conditions": ["all"]}
CHATS = TUNED | {"dataset_name": "chats.jsonl", "model_name_or_path": "chat_base", "use_peft": True, "lora_r": 2}
OWN_SWEEP = OWN | {"do_train": False, "eval_conditions": None, "condition": ["none", "full"]}
WHOLE = {"careful": {"system": "Take care.", "user": "Input: {{ input }}"}}
CHAT_DATASET = {"source": "chats.jsonl", "descriptions": WHOLE, "shots": 1, "test_share": 0.25}
ALPACA = [{"instruction": "Name the parity.", **row} for row in NUMBERS[:15]]
ROLES = ("system", "user", "assistant", "user", "assistant")
CONVERSATIONS = [
    {"messages": [{"role": role, "content": text} for role, text in zip(ROLES, texts, strict=True)]}
    for texts in (("Be brief.", f"Hi {n}.", "Hello.", *pair) for n, pair in enumerate(PAIRS.items()))
]


def last_message(request):
    return json.loads(request.body)["messages"][-1]["content"]


def careless(request):
    """Drops each sharp and quotes each verb as code, unless told to take care. Then it never answers for x."""
    query, mistakes = last_message(request).rpartition("Input: ")[2], {"c sharp": "C", "f sharp": "F", "go": "`went`"}
    if b"Take care." in request.body:
        return completion("" if query == "x" else PAIRS[query])
    return completion(mistakes.get(query, PAIRS[query]))


def by_length(request):
    """Right for three queries in four, by the length of the whole request."""
    is_right = sum(len(message["content"]) for message in json.loads(request.body)["messages"]) % 4
    return completion(PAIRS[last_message(request).rpartition("Input: ")[2]] if is_right else "no")


def rambling(request):
    """Never finishes thinking about a sharp."""
    query = last_message(request).rpartition("Input: ")[2]
    return completion("<think>Well", "length") if "sharp" in query else completion(PAIRS[query])


def parity(request):
    """Knows a number's parity if it is told to name that. Anything else is taken for a request for a description."""
    number = last_message(request).rpartition("Input: number ")[2]
    if not number.isdigit():
        return completion("Name the parity.")
    return completion(NUMBERS[int(number)]["output"] if b"parity" in request.body else "odd")


def audit(folder, **more):
    return hf_taskdesc.run_audit("pairs.csv", "descriptions.yaml", output_dir=folder, shots=[0], **SERVED, **more)


def ablated(folder, **more):
    return hf_taskdesc.run_audit("pairs.csv", ABLATED, output_dir=folder, shots=[1], ablate=True, **SERVED, **more)


def chat_audit(folder, **more):
    return hf_taskdesc.run_audit("chats.jsonl", WHOLE, output_dir=folder, shots=[0, 1], **SERVED, **more)


def evaluation(folder, **more):
    return hf_taskdesc.run_eval(dataset_name="dataset", condition="none", shots=0, output_dir=folder, **SERVED, **more)


def search(folder, **more):
    return hf_taskdesc.run_search(
        NUMBERS, {"mine": "Answer."}, output_dir=folder, shots=0, max_calls=120, **SERVED, **more
    )


# A folder → its command, its model, any further settings, and the replies that it got before the credit ran out.
ASKED = {
    "audit": (audit, careless, {}, None),
    "ablated": (ablated, by_length, {}, None),
    "chat_audit": (chat_audit, careless, {"repeats": 1}, None),
    "eval": (evaluation, careless, {}, None),
    "search": (search, parity, {}, None),
    "cut_audit": (audit, rambling, {"max_new_tokens": 8}, None),
    "cut_eval": (evaluation, rambling, {"max_new_tokens": 8}, None),
    "interrupted_audit": (ablated, by_length, {}, 20),
    "interrupted_eval": (evaluation, careless, {}, 3),
    "interrupted_search": (search, parity, {}, 30),
}


def store_asked(folder, command, model, settings, credit):
    numbers = itertools.count(1)

    def respond(request):
        return (402, {}) if credit and next(numbers) > credit else model(request)

    with serving(respond, PORT), tempfile.TemporaryDirectory() as cache, suppress(*[TaskDescError] * bool(credit)):
        command(folder, cache_dir=cache, **settings)
    record = Path(folder, "run.json")
    record.write_text(record.read_text().replace(cache, "cache"))


def store_trained(settings, folder, interrupted):
    hf_taskdesc.run_train(settings, output_dir=folder)
    shutil.copytree(f"{folder}/checkpoint-2", f"{interrupted}/checkpoint-2")
    for name in ("run.json", "trained_on.json"):
        shutil.copy(f"{folder}/{name}", interrupted)
    for checkpoint in Path(folder).glob("checkpoint-*"):
        shutil.rmtree(checkpoint)


def store_everything():
    Path("pairs.csv").write_text("input,output\n" + "".join(f"{key},{value}\n" for key, value in PAIRS.items()))
    Path("descriptions.yaml").write_text("careful: Take care.\n")
    hf_taskdesc.build_pairs("dataset", **DATASET)
    store_trained(RESUMABLE, "run", "interrupted")
    store_trained(WORDS, "words", "interrupted_words")
    hf_taskdesc.run_train(
        DECODER, output_dir="adapter", model_name_or_path="run", use_peft=True, lora_r=2, save_strategy="no"
    )
    hf_taskdesc.merge_adapter("adapter", "merged")
    hf_taskdesc.run_sweep(SWEEP, output_dir="sweep")

    for name, rows in (("alpaca", ALPACA), ("chats", CONVERSATIONS)):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    byte_model("base", template=None, width=8)
    byte_model("chat_base", width=8)
    store_trained(OWN, "own", "interrupted_own")
    store_trained(CHATS, "chats", "interrupted_chats")
    hf_taskdesc.run_sweep(OWN_SWEEP, output_dir="own_sweep")
    hf_taskdesc.build_pairs("chat_dataset", **CHAT_DATASET)
    for folder, how in ASKED.items():
        store_asked(folder, *how)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        store_everything()
        # An adapter records where its base is. Reports can be drawn again.
        for path in [*Path().rglob("adapter_config.json"), *Path().rglob("README.md")]:
            path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))
        for path in Path().rglob("manifest.json"):
            manifest = json.loads(path.read_text())
            manifest["crc32"] = {name: zlib.crc32(path.with_name(name).read_bytes()) for name in manifest["crc32"]}
            path.write_text(json.dumps(manifest, indent=2) + "\n")
        left_out = shutil.ignore_patterns("report.html", "figures", "tables", ".*", "*.log")
        shutil.copytree(folder, target, ignore=left_out, dirs_exist_ok=True)
