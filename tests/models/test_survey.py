"""The architectures that people fine-tune most train, resume and merge, and stock transformers gives our replies.

`docs/models.md` has this survey's table.
"""

import json
import shutil

import pandas as pd
import pytest
import torch
from architectures import ARCHITECTURES, saved_model
from helpers import END, ROOT, weights_of
from peft import PeftModel
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoTokenizer, BitsAndBytesConfig

from hf_taskdesc import merge_adapter, run_train
from hf_taskdesc.models.precision import keep_4_bit_layout

WAYS = {"lora": {"use_peft": True}, "qlora": {"use_peft": True, "load_in_4bit": True}, "full": {}}
QUICK = {("qwen2_moe", "lora"), ("gemma3", "lora"), ("gemma3", "full"), ("mistral3", "lora")}
CASES = [
    pytest.param(name, way, marks=() if (name, way) in QUICK else pytest.mark.slow)
    for name in ARCHITECTURES
    for way in WAYS
]
RUN = {"max_steps": 4, "save_steps": 2, "learning_rate": 0.01, "per_device_train_batch_size": 4, "max_new_tokens": 5}
NF4 = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("survey") / "rows.jsonl"
    rows = [{"prompt": f"{'word ' * (n % 4)}{n}", "completion": "xyz"[n % 3] * 6} for n in range(20)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    monkeypatch.setattr("hf_taskdesc.run.report.page.draw_report", lambda *_, **__: None)


def assert_gives_our_replies(model, folder, run):
    tokenizer, predictions = AutoTokenizer.from_pretrained(folder), pd.read_parquet(run / "predictions.parquet")
    assert len(predictions) == 4
    for query, raw, length in predictions[["query", "raw", "usage_completion_tokens"]].to_numpy():
        messages = [{"role": "user", "content": query}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        reply = model.eval().generate(**prompt, do_sample=False, max_new_tokens=5)[0, prompt["input_ids"].shape[1] :]
        assert tokenizer.decode(reply[:length]).removesuffix(END) == raw  # we stop once the rest cannot matter


@pytest.mark.parametrize(("name", "way"), CASES)
def test_it_trains_resumes_merges_and_serves(name, way, rows, tmp_path, caplog):
    base, run, again = saved_model(name, tmp_path / "base"), tmp_path / "run", tmp_path / "again"
    settings = RUN | WAYS[way] | {"model_name_or_path": base, "dataset_name": rows, "logging_steps": 1, "seed": 100}
    run_train(settings, output_dir=run)
    losses = pd.read_json(run / "curves.jsonl", lines=True)["loss"]
    assert losses.iloc[-1] < losses.iloc[0] and "stock path" not in caplog.text

    weights = "model.safetensors" if way == "full" else "adapter_model.safetensors"
    shutil.copytree(run, again, ignore=shutil.ignore_patterns("checkpoint-4", "results.jsonl"))
    run_train(settings, output_dir=again)
    assert json.loads((again / "run.json").read_text())["resumed_from_step"] == 2
    assert torch.equal(weights_of(again, weights), weights_of(run, weights))

    kind = ARCHITECTURES[name].kind
    loader = (
        AutoModelForImageTextToText
        if "AutoModelForImageTextToText" in (run / "README.md").read_text()
        else AutoModelForCausalLM
    )
    whole = run
    if way != "full":
        adapted = " ".join(load_file(run / weights))
        assert not any(word in adapted for word in ("vis", "projector", ".experts", "router", ".gate."))
        assert ("leaves the experts" in caplog.text) == ("experts" in kind)
        options = {"quantization_config": BitsAndBytesConfig(**NF4)} if way == "qlora" else {}
        keep_4_bit_layout(stock := loader.from_pretrained(base, **options))
        assert_gives_our_replies(PeftModel.from_pretrained(stock, run), run, run)
        if way == "lora":
            assert_gives_our_replies(loader.from_pretrained(run), run, run)
        whole = merge_adapter(run, tmp_path / "merged")
        unmerged, input_ids = PeftModel.from_pretrained(loader.from_pretrained(base), run), torch.arange(40, 50)[None]
        expected = unmerged(input_ids=input_ids).logits
        torch.testing.assert_close(
            loader.from_pretrained(whole)(input_ids=input_ids).logits, expected, atol=1e-3, rtol=0
        )
    if way != "qlora":  # its merged model has the unrounded base
        assert_gives_our_replies(loader.from_pretrained(whole), whole, run)
    if "vision" in kind and "text-only" not in caplog.text:
        before, after = (load_file(folder / "model.safetensors") for folder in (tmp_path / "base", whole))
        assert all(torch.equal(after[key], weight) for key, weight in before.items() if "vis" in key)
        assert (whole / "preprocessor_config.json").exists()


def test_the_docs_list_every_architecture():
    page = (ROOT / "docs/models.md").read_text()
    assert [name for name in ARCHITECTURES if f"`{name}`" not in page] == []
