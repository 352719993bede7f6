"""`hf_taskdesc.train` under FSDP2 on CPU ranks. torch can shard there, but accelerate only asks it to on a GPU."""

import runpy

from accelerate.state import AcceleratorState, PartialState
from accelerate.utils import DistributedType

from hf_taskdesc.training import config

plain_init = AcceleratorState.__init__


def sharding_init(self, *args, fsdp_plugin=None, **kwargs):
    plain_init(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    if fsdp_plugin is not None:
        self.distributed_type = PartialState().distributed_type = DistributedType.FSDP
        self.fsdp_plugin = fsdp_plugin


AcceleratorState.__init__ = sharding_init
config.is_sharded = lambda: False  # only its refusal of CPUs reads this
runpy.run_module("hf_taskdesc.train", run_name="__main__")
