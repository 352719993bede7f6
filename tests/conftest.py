import os

# Before any library reads them. Tests run side by side, and only loopback may be contacted for datasets.
os.environ |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo", "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
os.environ["CUDA_VISIBLE_DEVICES"] = ""

import pytest
from helpers import TINY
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
