"""Chat templates with reasoning, and with dates. The templates are our own, in the styles of the named models."""

from types import SimpleNamespace

import pytest
import torch
from helpers import SMOL, rows_of, text_episode
from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

from hf_taskdesc import build_pairs, run_train
from hf_taskdesc.predictors import plain
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.scoring.scorers import is_right
from hf_taskdesc.settings.predictor_parts import PromptSettings

TURNS = "{% for m in messages %}<|im_start|>{{ m.role }}{{ '\\n' + m.content }}<|im_end|>{% endfor %}"
ASK = "{% if add_generation_prompt %}<|im_start|>assistant{{ '\\n' }}MORE{% endif %}"
EMPTY = "{{ '<think>\\n\\n</think>\\n\\n' }}"
TEMPLATES = {
    "qwen": TURNS.replace("' + m", "' }}{% if loop.last and m.role == 'assistant' %}" + EMPTY + "{% endif %}{{ m")
    + ASK.replace("MORE", "{% if enable_thinking is false %}" + EMPTY + "{% endif %}"),
    "deepseek": TURNS + ASK.replace("MORE", "{{ '<think>\\n' }}"),
    "gpt-oss": "{% for m in messages %}<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
    "<|message|>{{ m.content }}<|end|>{% endfor %}{% if add_generation_prompt %}<|start|>assistant{% endif %}",
    "unknown": TURNS.replace("{{ '\\n' +", "{% if m.role == 'assistant' %} to=user{% endif %}{{ '\\n' +")
    + "<|im_start|>assistant",
    "llama": "Today is {{ strftime_now('%d %b %Y') }}." + TURNS + ASK.replace("MORE", ""),
}
MARKS = ["<think>", "</think>", "<|start|>", "<|channel|>", "<|message|>", "<|end|>"]


def encoding_of(style, **settings):
    tokenizer = AutoTokenizer.from_pretrained(SMOL, chat_template=TEMPLATES[style])
    tokenizer.add_tokens(MARKS, special_tokens=True)
    return TextEncoding(tokenizer, PromptSettings(**settings), 2000)


@pytest.mark.parametrize(
    ("style", "before"),
    [("qwen", "<think>\n\n</think>"), ("deepseek", "assistant"), ("gpt-oss", "final<|message|>")],
)
def test_choices_are_ranked_where_the_template_puts_the_answers_words(style, before):
    encoding, episode = encoding_of(style), text_episode(choices=["a", "b"])
    ranked = encoding.prompt(episode, candidates=True)
    assert encoding.tokenizer.decode(ranked.input_ids).rstrip().endswith(before)
    assert ranked.input_ids + ranked.candidates[0] == encoding.encode(episode).input_ids


def scripted(encoding, reply, monkeypatch):
    """A predictor whose model says this, whatever it is asked. No small model that downloads can reason."""
    script = encoding.tokenizer(reply, add_special_tokens=False).input_ids

    def generate(model, prompt, limit, ends, is_done):
        return next(script[:length] for length in range(1, len(script) + 1) if is_done(script[:length]))

    monkeypatch.setattr(plain, "generate", generate)
    model = SimpleNamespace(config=SimpleNamespace(model_type="other"), generation_config=GenerationConfig())
    return LocalPredictor(model, encoding, 1, with_logprobs=False)


REASONING = "It may be b.\nOr c, since the word is cat. " * 9


@pytest.mark.parametrize(
    ("style", "reply"),
    [
        ("qwen", f"<think>\n{REASONING}</think>\n\na<|im_end|>"),
        ("deepseek", f"{REASONING}</think>\n\na<|im_end|>"),
        (
            "gpt-oss",
            f"<|channel|>analysis<|message|>{REASONING}<|end|><|start|>assistant<|channel|>final<|message|>a<|end|>",
        ),
    ],
    ids=["qwen", "deepseek", "gpt-oss"],
)
def test_the_final_answer_is_scored_however_long_the_reasoning(style, reply, monkeypatch):
    ((_, whole),) = scripted(encoding_of(style), reply, monkeypatch).predict([text_episode()])
    ((_, cut),) = scripted(encoding_of(style, max_new_tokens=30), reply, monkeypatch).predict([text_episode()])
    assert (whole.answer, whole.status, cut.answer, cut.status) == ("a", "ok", None, "cut_off")


def test_a_local_model_that_explains_first_gets_room_to_finish(monkeypatch):
    episode = text_episode(answer="went", scoring="contains")
    ((_, found),) = scripted(encoding_of("llama"), f"{REASONING}went<|im_end|>", monkeypatch).predict([episode])
    assert is_right(episode, found)


def test_a_model_whose_marks_are_unknown_is_prompted_for_the_answer_itself():
    encoding = encoding_of("unknown")
    assert encoding.decode(encoding.prompt(text_episode()).input_ids).endswith("assistant to=user\n")


def test_a_templates_date_is_pinned():
    encoding = encoding_of("llama")
    assert encoding.decode(encoding.prompt(text_episode()).input_ids).startswith("Today is 26 Jul 2024.")


def test_a_thinking_model_learns_to_answer_and_its_curve_ends_at_its_result(tiny_llama, tmp_path):
    torch.manual_seed(0)
    AutoModelForCausalLM.from_pretrained(tiny_llama).save_pretrained(tmp_path / "base")
    AutoTokenizer.from_pretrained(SMOL, chat_template=TEMPLATES["deepseek"]).save_pretrained(tmp_path / "base")
    pairs = [{"input": f"word {number}", "output": "yes"} for number in range(20)]
    data = build_pairs(tmp_path / "data", source=pairs, descriptions={"full": "Agree."}, shots=0)
    options = {"shots": 0, "max_steps": 30, "learning_rate": 0.02, "per_device_train_batch_size": 2}
    options |= {"eval_strategy": "steps", "eval_steps": 30, "save_strategy": "no", "output_dir": tmp_path / "run"}
    results = run_train(model_name_or_path=tmp_path / "base", dataset_name=data, **options)
    assert results["accuracy"].tolist() == [rows_of(tmp_path / "run/curves.jsonl")[-1]["accuracy"]] == [1]
