import gc
import os
import signal
import tempfile
from pathlib import Path

# Before any library reads them. Tests run side by side, and only loopback may be contacted for datasets.
os.environ |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
os.environ["CUDA_VISIBLE_DEVICES"] = ""
os.environ.pop("OPENAI_API_KEY", None)
os.environ.update(
    dict.fromkeys(("HF_ASSETS_CACHE", "HF_DATASETS_CACHE"), (_caches := tempfile.TemporaryDirectory()).name)
)
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
)

import pytest
from helpers import SMOL, TINY, tiny_copy
from hypothesis import settings

import hf_taskdesc
from hf_taskdesc.pages import plots

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


gc.set_threshold(100_000)
# A shell's background job ignores Ctrl-C, and so would every process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Trainer collects garbage at every run, and would walk through all the libraries that are loaded by now."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def quick_pdfs(request, monkeypatch):
    """Embedding TrueType takes a third of a report's time, so only the tests that ask for it get it."""
    if not request.node.get_closest_marker("true_type"):
        monkeypatch.setitem(plots.STYLE, "pdf.fonttype", 3)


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
