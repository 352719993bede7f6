"""Tiny random models of any architecture, and a trainer that takes one step with them on text."""

import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM, TrainerCallback

from hf_taskdesc import Episode, TaskDescConfig, TaskDescTrainer
from hf_taskdesc.prompts.words import word_tokenizer

SIZES = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "head_dim": 8}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
SIZES |= {"initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
NO_DROPOUT = dict.fromkeys(("embd_pdrop", "attn_pdrop", "resid_pdrop"), 0.0)
NEEDS = {
    "gpt2": NO_DROPOUT,
    "gpt_bigcode": {"num_key_value_heads": 1, **NO_DROPOUT},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "num_layers": 2},
    "gptj": {"rotary_dim": 4},
    "gemma2": {"attn_implementation": "eager"},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32, "init_std": 0.2, "dropout": 0.0},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
}
# They differ in length, share openings of several lengths, and one comes twice.
EPISODES = [
    Episode(description=description, examples=examples, query=query, answers=[answer], task="j")
    for description, examples, query, answer in [
        ("a b c", [("d", "e")], "f", "g h"),
        ("a b c", [("d", "e"), ("f g", "h"), ("i", "a")], "b", "c"),
        ("a b d", [], "e", "f"),
        ("i", [("h", "g f e")], "d c", "b"),
        ("a b d", [], "e", "f"),
    ]
]


def tiny_model(name="llama", lora=None, virtual_tokens=0, **options):
    """Its weights are float32, with no digit that bfloat16 lacks."""
    torch.manual_seed(0)
    options = SIZES | NEEDS.get(name, {}) | options
    attention = options.pop("attn_implementation", None)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(name, **options), attn_implementation=attention)
    for weight in model.parameters():
        weight.data = weight.data.bfloat16().float()
    if virtual_tokens:
        return get_peft_model(model, PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=virtual_tokens))
    if lora is None:
        return model
    lora = {"r": 2, "lora_alpha": 3, "target_modules": "all-linear", "fan_in_fan_out": name == "gpt2"} | lora
    return get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **lora))


def trainer_of(model, folder, kind=TaskDescTrainer, parts=None, **options):
    tokenizer = word_tokenizer(["<unk>", "<eos>", *"abcdefghij"], "plain")
    quiet = {"save_strategy": "no", "disable_tqdm": True, "logging_steps": 1, "use_cpu": True}
    args = TaskDescConfig(output_dir=str(folder), **{"max_steps": 1, "max_grad_norm": 0} | quiet | options)
    return kind(model, args, train_dataset=EPISODES, processing_class=tokenizer, **parts or {})


def gradients_of(trainer):
    """Train, and return the last step's gradients as one vector."""

    class Keep(TrainerCallback):
        def on_pre_optimizer_step(self, args, state, control, model, **_):
            self.gradients = torch.cat([each.grad.flatten() for each in model.parameters() if each.grad is not None])

    trainer.add_callback(keep := Keep())
    trainer.train()
    return keep.gradients
