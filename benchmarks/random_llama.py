"""A Llama with random weights, and a tokenizer for the synthetic task's prompts. Neither needs a download."""

import json
from pathlib import Path

import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from data_builders import wording
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models.precision import default_device
from hf_taskdesc.settings.grid import load_recipe

VICUNA_13B = {
    "vocab_size": 32000,
    "hidden_size": 5120,
    "intermediate_size": 13824,
    "num_hidden_layers": 40,
    "num_attention_heads": 40,
}


def prompt_tokenizer():
    """A token for each word of the prompts and, as in Llama's own, for each digit."""
    episodes = load_data(load_recipe("recipes/vicuna/lora.yaml", {"max_eval_samples": 16})).test_episodes()
    tokenizer = Tokenizer(models.BPE())
    splits = [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(add_prefix_space=False)]
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(splits), decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(
        (wording.prompt_text(each, "vicuna").replace("</s>", " ") for each in episodes), trainer
    )
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>")


def llama_config(tokenizer, **shape):
    return LlamaConfig(
        architectures=["LlamaForCausalLM"], **{"vocab_size": len(tokenizer), "dtype": "bfloat16", **shape}
    )


def save_random_llama(folder, tokenizer, **shape):
    """A file for each tensor, so that the whole model need not fit into any memory."""
    folder = Path(folder)
    config = llama_config(tokenizer, **shape)
    config.save_pretrained(folder)
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(config).state_dict()
    torch.manual_seed(0)
    files = {name: f"model-{number:05d}.safetensors" for number, name in enumerate(weights)}
    for name, file in files.items():
        weight = torch.ones_like(weights[name], device=default_device())
        if weight.ndim > 1:  # the others are the norms' scales
            weight.normal_(std=config.initializer_range)
        save_file({name: weight.cpu()}, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    tokenizer.save_pretrained(folder)  # last, so it shows that the model is whole
    return str(folder)
