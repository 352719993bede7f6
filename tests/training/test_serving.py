"""What we train is what stock transformers and peft serve."""

import json
import shutil

import pandas as pd
import pytest
import torch
from helpers import vicuna_tokenizer
from peft import AutoPeftModelForCausalLM, LoraConfig, PrefixTuningConfig, PromptEncoderConfig, PromptTuningConfig
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from data_builders import wording
from hf_taskdesc import Episode, TaskDescConfig, TaskDescTrainer, merge_adapter, run_eval, run_train
from hf_taskdesc.models import adapters
from hf_taskdesc.models.adapters import add_lora
from hf_taskdesc.settings.built_ins import MARK
from hf_taskdesc.settings.run_parts import AdapterSettings

TEMPLATE = "{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}</turn>\n{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
WORDS, TURN_END = ["ant", "bee", "cat", "dog"], 2
QUIET = {"disable_tqdm": True, "save_strategy": "no", "report_to": "none", "per_device_train_batch_size": 4}


def base_model(folder, kind="llama", has_twins=False, **config):
    """As base models come: with a chat template whose turns do not end in the one end token."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer, bpe.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    texts = [f"Input: {word}\nOutput: {word}\n{word} yes no user assistant" for word in WORDS]
    texts.append(wording.prompt_text(Episode(query="", answers=["?"], user_messages=[""]), "vicuna"))
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "show_progress": False}
    bpe.train_from_iterator(texts, trainers.BpeTrainer(special_tokens=["<end>", "<turn>", "</turn>"], **options))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<end>", chat_template=TEMPLATE)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"num_key_value_heads": 2, "vocab_size": len(tokenizer), "initializer_range": 0.3}
    torch.manual_seed(0)
    tokens = {"eos_token_id": 0, "bos_token_id": None, "pad_token_id": None}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **sizes | tokens | config))
    for name, weight in model.named_parameters():
        if ".layers." in name and weight.ndim == 2:  # a large head lets LoRA be sure, and small blocks let it learn
            weight.data *= 0.3
    if has_twins:
        model.lm_head.weight.data[TURN_END] = model.lm_head.weight.data[1]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def episodes(first="yes", second="no"):
    return [Episode(query=word, answers=[[first, second][at % 2]]) for at, word in enumerate(WORDS)]


def stock_replies(folder, loader):
    """Each must have stopped by itself."""
    model, tokenizer, replies = loader.from_pretrained(folder), AutoTokenizer.from_pretrained(folder), []
    for word in WORDS:
        said = [{"role": "user", "content": f"Input: {word}"}]
        prompt = tokenizer.apply_chat_template(said, add_generation_prompt=True, return_tensors="pt")
        new = model.generate(**prompt, max_new_tokens=12, do_sample=False)[0, prompt.input_ids.shape[1] :]
        assert len(new) < 12
        replies.append(tokenizer.decode(new, skip_special_tokens=True).strip())
    return replies


def our_replies(folder, data):
    run_eval(dataset=data, shots=0, model_name_or_path=folder, output_dir=folder.with_suffix(".eval"))
    return pd.read_parquet(folder.with_suffix(".eval") / "predictions.parquet")["prediction"].tolist()


@pytest.mark.parametrize(
    ("form", "tuned", "is_tied", "adds_token", "lines"),
    [
        ("plain", "all", True, False, 2),
        ("plain", "blocks", False, False, 3),
        ("plain", "copies", False, True, 1),
        ("chat", "all", False, True, 1),
        ("chat", "blocks", True, False, 2),
        ("chat", "lm_head", True, False, 1),
        ("vicuna", "embed_tokens", True, True, 2),
        ("vicuna", "copies", True, True, 1),
    ],
)
def test_a_saved_or_merged_model_gives_our_replies_and_stops(form, tuned, is_tied, adds_token, lines, tmp_path):
    base = base_model(tmp_path / "base", tie_word_embeddings=is_tied)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(base), AutoTokenizer.from_pretrained(base)
    tokenizer.init_kwargs[MARK] = form
    if adds_token:
        tokenizer.add_tokens(["[new]"])
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    data = episodes("\n".join(["[new]" if adds_token else "yes", *WORDS][:lines]))
    targets = ["q_proj", "k_proj", "v_proj", "o_proj", "up_proj", "down_proj", *{tuned} & {"lm_head", "embed_tokens"}]
    copies = ["embed_tokens", "lm_head"] if tuned == "copies" else None
    lora = LoraConfig(task_type="CAUSAL_LM", r=16, lora_alpha=32, target_modules=targets, modules_to_save=copies)
    args = TaskDescConfig(output_dir=tmp_path / "run", max_steps=150, learning_rate=0.01, **QUIET)
    trainer = TaskDescTrainer(
        model, args, train_dataset=data, processing_class=tokenizer, peft_config=None if tuned == "all" else lora
    )
    trainer.train()
    trainer.save_model()

    served = {tmp_path / "run": AutoModelForCausalLM}
    if tuned != "all":
        served = {
            tmp_path / "run": AutoPeftModelForCausalLM,
            merge_adapter(tmp_path / "run", tmp_path / "merged"): AutoModelForCausalLM,
        }
    for path, loader in served.items():
        assert stock_replies(path, loader) == our_replies(path, data) == [each.answers[0] for each in data]


@pytest.mark.parametrize("form", ["plain", "vicuna"])
def test_the_papers_models_are_served_by_the_template_that_is_saved_with_them(form, tiny_gpt2, tmp_path):
    base, data = tiny_gpt2, episodes()
    if form == "vicuna":  # its tokenizer adds a start token, and a space before a text
        base = base_model(tmp_path / "base", vocab_size=400, bos_token_id=1, eos_token_id=2)
        (tmp_path / "base/chat_template.jinja").unlink()
        vicuna_tokenizer(tmp_path).save_pretrained(base)
    options = {"prompt_format": form, "shots": 0, "max_steps": 100, "learning_rate": 0.01, **QUIET}
    run_train(options, dataset={"train": data, "test": data}, model_name_or_path=base, output_dir=tmp_path / "run")
    wanted = [each.answers[0] for each in data]
    assert stock_replies(tmp_path / "run", AutoModelForCausalLM) == our_replies(tmp_path / "run", data) == wanted


@pytest.mark.parametrize("is_tied", [False, True])
def test_lora_teaches_an_end_of_turn_that_shares_its_row_with_another_token(is_tied, tmp_path):
    base, data = base_model(tmp_path / "base", has_twins=True, tie_word_embeddings=is_tied), episodes()
    options = {"use_peft": True, "shots": 0, "max_steps": 150, "learning_rate": 0.01, **QUIET}
    results = run_train(
        options, dataset={"train": data, "test": data}, model_name_or_path=base, output_dir=tmp_path / "run"
    )
    assert results["answer_logprob"][0] > -0.2  # ln ½ is the most that two equal rows allow
    assert (
        stock_replies(merge_adapter(tmp_path / "run", tmp_path / "merged"), AutoModelForCausalLM) == ["yes", "no"] * 2
    )
    assert json.loads((tmp_path / "merged/generation_config.json").read_text())["eos_token_id"] == [0, TURN_END]


def own_loss(trainer, episode):
    """The model's, from labels."""
    encoded = trainer.encoding.encode(episode)
    ids = torch.tensor([encoded.input_ids])
    labels = ids.masked_fill(torch.tensor([encoded.roles]) != wording.Role.ANSWER, -100)
    return trainer.model.eval()(input_ids=ids, attention_mask=torch.ones_like(ids), labels=labels).loss.item()


@pytest.mark.parametrize("kind", [PromptTuningConfig, PromptEncoderConfig, PrefixTuningConfig])
def test_with_virtual_tokens_the_loss_is_pefts_own(kind, tmp_path):
    base, data = base_model(tmp_path / "base", eos_token_id=TURN_END), episodes()[:1]
    config, args = kind(task_type="CAUSAL_LM", num_virtual_tokens=3), TaskDescConfig(output_dir=tmp_path, **QUIET)
    trainer = TaskDescTrainer(base, args, eval_dataset=data, peft_config=config)
    assert trainer.evaluate()["eval_loss"] == pytest.approx(own_loss(trainer, data[0]), abs=1e-4)


def test_the_experts_balancing_loss_is_added_once_a_step_and_ignores_padding(tmp_path):
    base = base_model(
        tmp_path / "base", "mixtral", num_local_experts=4, output_router_logits=True, router_aux_loss_coef=0.5
    )
    options = QUIET | {"max_steps": 1, "logging_steps": 1, "per_device_train_batch_size": 1, "learning_rate": 0}
    args, (episode, *_) = TaskDescConfig(output_dir=tmp_path, gradient_accumulation_steps=2, **options), episodes()
    trainer = TaskDescTrainer(base, args, train_dataset=[episode] * 2)
    trainer.train()
    batch, logged = trainer.data_collator([episode]), trainer.state.log_history[0]
    balancing = trainer.model(input_ids=batch["input_ids"]).aux_loss.item()
    assert logged["loss"] - logged["answer_loss"] == pytest.approx(0.5 * balancing, abs=1e-4)
    padded = batch | {"input_ids": torch.nn.functional.pad(batch["input_ids"], (0, 9))}
    assert trainer.scored_outputs(trainer.model, padded).aux_loss.item() == pytest.approx(balancing, abs=1e-5)


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        ("llama4_text", {"intermediate_size_mlp": 64, "num_local_experts": 2, "head_dim": 16}),
        ("mamba2", {"num_heads": 4, "head_dim": 16, "n_groups": 1, "state_size": 4, "chunk_size": 4}),
        ("mamba", {}),
    ],
)
def test_the_default_lora_targets_all_get_gradients(kind, config, tmp_path):
    model = add_lora(AutoModelForCausalLM.from_pretrained(base_model(tmp_path, kind, **config)), AdapterSettings())
    model(input_ids=torch.arange(6)[None], use_cache=False).logits.sum().backward()
    gradients = [weight.grad for name, weight in model.named_parameters() if "lora_B" in name]
    assert gradients and all(each is not None and each.any() for each in gradients)


@pytest.mark.parametrize("task_prediction", [False, True])
def test_task_labels_get_tokens_only_where_they_are_written(task_prediction, tmp_path):
    rows = [Episode(query=str(number), answers=["red"], task=f"task{number}") for number in range(40)]
    options = {"shots": 0, "max_steps": 1, "task_prediction": task_prediction, **QUIET}
    run_train(options, dataset={"train": rows[:30], "test": rows[30:]}, output_dir=tmp_path)
    labels = [word for word in AutoTokenizer.from_pretrained(tmp_path).get_vocab() if word.startswith("task")]
    assert len(labels) == 40 * task_prediction


@pytest.mark.parametrize("began_with_row", [True, False])
def test_an_adapter_resumes_with_the_rows_that_it_began_with(began_with_row, tmp_path, monkeypatch):
    base, data = base_model(tmp_path / "base", has_twins=True), episodes()
    options = QUIET | {"use_peft": True, "shots": 0, "max_steps": 2, "max_new_tokens": 1, "save_strategy": "steps"}
    options |= {"save_steps": 1, "model_name_or_path": base, "output_dir": tmp_path / "run"}
    with monkeypatch.context() as patch:
        patch.setattr(adapters, "_has_twin", lambda *_: began_with_row)
        first = run_train(options, dataset={"train": data, "test": data})
    (tmp_path / "run/results.jsonl").unlink()
    shutil.rmtree(tmp_path / "run/checkpoint-2")
    assert run_train(options, dataset={"train": data, "test": data}).equals(first)
