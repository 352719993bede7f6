import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml
from servers import serving

ROOT = Path(__file__).parent.parent
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "p": 5,
    "shots": 3,
    "info_nats": 1.386,
    "n_layer": 1,
    "n_embd": 16,
    "n_head": 2,
    "init": "fan_in",
    "max_steps": 4,
    "per_device_train_batch_size": 8,
    "learning_rate": 0.01,
    "logging_steps": 1,
    "max_eval_samples": 24,
    "seed": 100,
}

END = "<|end|>"
TEMPLATE = (
    "{% if tools %}<|turn|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for m in messages %}<|turn|>{{ m.role }}\n{{ m.content }}"
    "{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def comparisons_in(folder, **wanted):
    """Return the lines of a folder's comparisons.jsonl that have these values."""
    lines = rows_of(Path(folder, "comparisons.jsonl"))
    return [line for line in lines if all(line[key] == value for key, value in wanted.items())]


def verdicts_in(folder, **wanted):
    """Map each arm to its verdict, by default for the levels' accuracy on `test`."""
    lines = comparisons_in(folder, **{"question": "level", "split": "test", "metric": "accuracy"} | wanted)
    assert len({line["arm"] for line in lines}) == len(lines)
    return {line["arm"]: line["verdict"] for line in lines}


def interval_of(line, digits=3):
    return [round(line[key], digits) for key in ("difference", "low", "high")]


def weights_of(folder, name="model.safetensors"):
    import torch
    from safetensors.torch import load_file

    return torch.cat([weight.flatten() for _, weight in sorted(load_file(folder / name).items())])


def tiny_copy(name, folder, **sizes):
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(name, initializer_range=0.2, dtype="float32", **sizes)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(name).save_pretrained(folder)
    return str(folder)


def byte_tokenizer(template=TEMPLATE, special=(END, "<|turn|>")):
    """A token for each byte. The first special token ends a text."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    core = Tokenizer(models.BPE({byte: n for n, byte in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    core.add_special_tokens(list(special))
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=special[0], chat_template=template)


def vicuna_tokenizer(folder):
    """A SentencePiece tokenizer that is trained here with Llama's options, which is what Vicuna's is."""
    import sentencepiece
    from transformers import LlamaTokenizer

    from data_builders.wording import prompt_text

    lines = [prompt_text(text_episode(f"{n} cat"), "vicuna") for n in range(30)]
    options = {"model_type": "bpe", "byte_fallback": True, "split_digits": True, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_prefix=folder / "tokenizer", vocab_size=400, **options
    )
    return LlamaTokenizer.from_pretrained(folder, add_bos_token=True)


def byte_model(folder, width=32, positions=1024, **tokenizer_options):
    """Save a random Llama that reads bytes, and return its folder."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = byte_tokenizer(**tokenizer_options)
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokens = {"vocab_size": len(tokenizer), "eos_token_id": tokenizer.eos_token_id, "bos_token_id": None}
    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(max_position_embeddings=positions, **sizes, **tokens)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def text_episode(query="cat", answer="a", examples=(("dog", "o"), ("bird", "i")), **fields):
    from hf_taskdesc import Episode

    fields = {"task": "second letter", "condition": "full", "description": "Give the second letter."} | fields
    return Episode(id="row-1", examples=examples, query=query, answers=[answer], **fields)


def sampler_of(config, overrides=None, training=False):
    """The synthetic sampler of a recipe's test episodes, or of its training ones."""
    from hf_taskdesc.settings.grid import load_recipe

    recipe = load_recipe(config, overrides or {})
    designs = recipe.designs(recipe.family)
    return recipe.family.sampler(designs.train if training else designs.test)


def predictor_of(**settings):
    from hf_taskdesc.predictors.predictor import CheckedPredictor
    from hf_taskdesc.settings.recipe import Recipe

    return CheckedPredictor.of(Recipe.parse({"per_device_eval_batch_size": 4} | settings).predictor)


def recipe_file(folder, values):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(values))
    return str(folder / "recipe.yaml")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def python(*arguments, **options):
    """Run a real process, which must succeed, and return what it printed."""
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def on_a_hub(hub, script, folder, **variables):
    """Run a script in a process whose Hub is this stand-in, and return what it printed."""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    environment |= {"HF_HOME": str(folder / "home"), "HF_TOKEN": "hf_stand_in", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", **variables}
    with serving(hub) as url:
        return python("-c", script, cwd=folder, env=environment | {"HF_ENDPOINT": url})


def on_two_ranks(*arguments):
    config = ROOT / "accelerate_configs/two_cpu_ranks.yaml"
    launch = ["-m", "accelerate.commands.launch", "--config_file", config, "--main_process_port", free_port()]
    return python(*launch, *arguments)


def started(*arguments, log):
    """A real process that runs in the background."""
    with log.open("a") as file:
        return subprocess.Popen([sys.executable, *map(str, arguments)], stdout=file, stderr=file)


def wait_until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)
    return found


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))
