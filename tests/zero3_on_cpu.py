"""`hf_taskdesc.train` under ZeRO-3, on DeepSpeed's CPU accelerator. accelerate and transformers expect a GPU for it."""

import gc
import runpy

import deepspeed.comm.torch
import torch
import transformers.training_args
from accelerate.state import PartialState
from accelerate.utils import DistributedType

from hf_taskdesc.run import execution
from hf_taskdesc.training import config

deepspeed.comm.torch.build_shm_op = lambda: None
PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
transformers.training_args.is_torch_bf16_gpu_available = lambda: True
config.is_on_cpu = lambda _: False


def once_the_shards_are_freed(*arguments, load=execution.trained_predictor):
    """Each rank is about to load the whole model, for which it needs the room."""
    sizes = [each.untyped_storage().nbytes() for each in gc.get_objects() if isinstance(each, torch.Tensor)]
    assert sum(sizes) < 1e6, sorted(sizes)[-9:]
    return load(*arguments)


execution.trained_predictor = once_the_shards_are_freed
runpy.run_module("hf_taskdesc.train", run_name="__main__")
