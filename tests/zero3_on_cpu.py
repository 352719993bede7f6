"""`hf_taskdesc.train` under ZeRO-3, on DeepSpeed's CPU accelerator. accelerate and transformers expect a GPU for it."""

import runpy

import deepspeed.comm.torch
import transformers.training_args
from accelerate.state import PartialState
from accelerate.utils import DistributedType

from hf_taskdesc.training import config

deepspeed.comm.torch.build_shm_op = lambda: None
PartialState._prepare_backend = lambda *_, **__: ("gloo", DistributedType.MULTI_CPU)
transformers.training_args.is_torch_bf16_gpu_available = lambda: True
config.is_on_cpu = lambda _: False
runpy.run_module("hf_taskdesc.train", run_name="__main__")
