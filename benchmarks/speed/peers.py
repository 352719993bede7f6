"""Each job in the fastest other tool that we know. A function imports what it needs, and returns the timed work."""

import random
from functools import partial

import yaml
from speed.inputs import PROMPTS, message
from speed.training import LORA, in_4_bits, on_this_device, timed_part


def trl(work):
    """Of eight settings, the fastest has no padding, no checkpointing, and an adapter's base in the job's dtype."""
    from datasets import Dataset
    from peft import LoraConfig
    from trl import SFTConfig, SFTTrainer

    def make():
        fastest = {"padding_free": True, "activation_checkpointing": False, "max_length": None}
        fastest["model_init_kwargs"] = {"dtype": "float32" if work.job == "full" else work.dtype}
        return SFTTrainer(
            work.model,
            SFTConfig(work.output, **fastest, **on_this_device(work)),
            train_dataset=Dataset.from_list(work.rows()),
            peft_config=None if work.job == "full" else LoraConfig(**LORA),
            quantization_config=in_4_bits(work) if work.job == "qlora" else None,
        )

    return timed_part(make, work)


def stock_trainer(work):
    """p11.yaml's shape, batch size and lack of dropout, on random tokens, with the device's faster attention."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    def train():
        shape = {"vocab_size": 14, "n_positions": 53, "n_layer": 3, "n_embd": 64, "n_head": 4}
        shape["attn_implementation"] = "sdpa" if torch.cuda.is_available() else "eager"
        model = GPT2LMHeadModel(GPT2Config(**shape, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0))
        rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(14, (4096, 53))]
        options = {"max_steps": work.size, "per_device_train_batch_size": 64, "save_strategy": "no"}
        args = TrainingArguments(work.output, bf16=work.bf16, use_cpu=not torch.cuda.is_available(), **options)
        Trainer(model, args, train_dataset=rows).train()

    return train


def prompts_of(work):
    if work.job != "audit":
        return [row["prompt"] for row in work.rows()]
    openings = [each["messages"][:-1] for each in yaml.safe_load(PROMPTS.read_text()).values()]
    return [[*opening, message("user", row["input"])] for opening in openings for row in work.rows()]


def generate(batch_size, work):
    """Stock `generate`, on batches of similar length."""
    from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel  # noqa: F401 (off the clock)

    def answer():
        model = AutoModelForCausalLM.from_pretrained(work.model, dtype=work.dtype, device_map="auto")
        tokenizer, prompts, replies = (
            AutoTokenizer.from_pretrained(work.model, padding_side="left"),
            prompts_of(work),
            {},
        )
        order = sorted(range(len(prompts)), key=lambda row: len(str(prompts[row])))
        for rows in (order[start : start + batch_size] for start in range(0, len(order), batch_size)):
            chats = [prompts[row] for row in rows]
            batch = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
            tokens = model.generate(**batch.to(model.device), max_new_tokens=work.new_tokens, do_sample=False)
            texts = tokenizer.batch_decode(tokens[:, batch["input_ids"].shape[1] :], skip_special_tokens=True)
            replies |= dict(zip(rows, texts, strict=True))
        return [replies[row].strip() for row in sorted(replies)]

    return answer


def lm_eval(batch_size, work):
    """The harness's replies alone. It is not asked to score or to store them."""
    import torch
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    def answer():
        device = "cuda" if torch.cuda.is_available() else "cpu"
        harness = HFLM(work.model, dtype=work.dtype, batch_size=batch_size, device=device)
        limits = {"until": [harness.tokenizer.eos_token], "max_gen_toks": work.new_tokens}
        texts = map(harness.apply_chat_template, prompts_of(work))
        harness.generate_until([Instance("generate_until", {}, (text, limits), row) for row, text in enumerate(texts)])

    return answer


def from_generator(work):
    """The main columns of the synthetic task's rows, as a user of `datasets` would write them."""
    from datasets import Dataset

    def rows():
        rng = random.Random(0)
        for number in range(work.size):
            a, b = rng.randint(1, 10), rng.randint(1, 10)
            inputs = [divmod(cell, 10) for cell in rng.sample(range(100), 16)]
            *examples, last = (
                {"input": f"{x + 1} {y + 1}", "output": str((a * (x + 1) + b * (y + 1)) % 11)} for x, y in inputs
            )
            description = f"The output is ((a*x) + (b*y)) mod 11. a is near {a}. b is near {b}."
            yield {"id": str(number), "task": f"{a} {b} +", "description": description, "examples": examples} | last

    return lambda: Dataset.from_generator(rows, cache_dir=work.output).to_parquet(f"{work.output}/train.parquet")


def merge_and_unload(work):
    from peft import AutoPeftModelForCausalLM
    from transformers import AutoTokenizer

    def merge():
        AutoPeftModelForCausalLM.from_pretrained(work.data).merge_and_unload().save_pretrained(work.output)
        AutoTokenizer.from_pretrained(work.model).save_pretrained(work.output)

    return merge


def start_up(work):
    return partial(__import__, "trl.trainer.sft_trainer")
