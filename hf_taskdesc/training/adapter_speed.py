"""Decide whether an adapter trains with `lean_lora.py` and `frozen_weights.py`, and apply them for one `train`."""

from contextlib import ExitStack

from accelerate import Accelerator, DistributedType
from transformers import PreTrainedModel, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_taskdesc.models.adapters import without_adapter
from hf_taskdesc.predictors.exactness import is_known_architecture
from hf_taskdesc.training.frozen_weights import in_bfloat16, narrowable_layers
from hf_taskdesc.training.lean_lora import lean_lora

_UNSHARDED = (DistributedType.NO, DistributedType.MULTI_CPU, DistributedType.MULTI_GPU)


class AdapterSpeed(TrainerCallback):
    """A callback that changes the model when training begins, since only then has `model_init` made it."""

    def __init__(self, accelerator: Accelerator) -> None:
        self._accelerator, self._changes = accelerator, ExitStack()

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, model: PreTrainedModel, **_: object
    ) -> None:
        self.undo()  # `auto_find_batch_size` may begin again
        if self._applies(args, model):
            frozen = narrowable_layers(model)
            self._changes.enter_context(lean_lora(model))
            self._changes.enter_context(in_bfloat16(frozen))

    def undo(self) -> None:
        """Leave the model's code and its frozen weights as they were before training."""
        self._changes.close()

    def _applies(self, args: TrainingArguments, model: PreTrainedModel) -> bool:
        # Sharding owns the weights and their types, a compiler fuses the copies, and DataParallel clones the layers.
        is_sharded = self._accelerator.distributed_type not in _UNSHARDED or self._accelerator.parallelism_config
        if is_sharded or args.torch_compile or args.n_gpu > 1:
            return False
        has_adapter = without_adapter(model) is not model
        return has_adapter and self._accelerator.mixed_precision == "bf16" and is_known_architecture(model)
