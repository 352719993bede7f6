import os
import tempfile

# Before any library reads them. Tests run side by side, and only loopback may be contacted for datasets.
os.environ |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("OPENAI_API_KEY", None)
os.environ.update(
    dict.fromkeys(("HF_ASSETS_CACHE", "HF_DATASETS_CACHE"), (_caches := tempfile.TemporaryDirectory()).name)
)

import pytest
from helpers import SMOL, TINY, tiny_copy
from hypothesis import settings

import hf_taskdesc

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """The folder of a finished run of the tiny decoder. Tests must not change it."""
    folder = tmp_path_factory.mktemp("trained")
    options = {"task_prediction": True, "eval_shots": "all", "eval_strategy": "steps", "eval_steps": 2}
    hf_taskdesc.run_train(TINY, output_dir=folder, save_steps=2, **options)
    return folder


@pytest.fixture(scope="session")
def upstream():
    """A folder with copies of upstream's files in `cofe/` and `instruction-induction/`."""
    if not os.environ.get("TASKDESC_TEST_DATA"):
        pytest.skip("TASKDESC_TEST_DATA is not set")
    return os.environ["TASKDESC_TEST_DATA"]


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """A small random Llama with a real tokenizer and chat template."""
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_key_value_heads": 1}
    return tiny_copy(SMOL, tmp_path_factory.mktemp("llama"), num_hidden_layers=2, head_dim=32, **sizes)


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    return tiny_copy("distilbert/distilgpt2", tmp_path_factory.mktemp("gpt2"), n_layer=2, n_embd=32, n_head=2)
