"""Decide which fast paths a trainer takes. Each is first tried against the stock path, and left if they differ."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property

import torch
from accelerate import DistributedType
from transformers import PreTrainedModel, Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from hf_taskdesc.models.adapters import has_virtual_tokens, without_adapter
from hf_taskdesc.models.precision import keep_4_bit_layout
from hf_taskdesc.models.pretrained import takes_logits_to_keep
from hf_taskdesc.predictors import exactness
from hf_taskdesc.training.collate import Batch
from hf_taskdesc.training.frozen_weights import in_bfloat16, narrowable_layers
from hf_taskdesc.training.lean_lora import is_plain_lora, lean_lora, replaces_known_code
from hf_taskdesc.training.packed_attention import lacks_flash, packed_attention, packed_outputs, repeated_keys
from hf_taskdesc.training.packing import packed

_UNSHARDED = (DistributedType.NO, DistributedType.MULTI_CPU, DistributedType.MULTI_GPU)


class FastPaths(TrainerCallback):
    """A callback that changes the model when training begins, since only then has Trainer made and patched it."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._changes = trainer, ExitStack()
        keep_4_bit_layout(trainer.model)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self.undo()  # `auto_find_batch_size` may begin again
        model, accelerator = self._trainer.model, self._trainer.accelerator
        keep_4_bit_layout(model)  # `model_init` makes new models
        if lacks_flash(args.device, self._mixed or model.dtype):
            self._keep_if_same("attention with repeated keys", repeated_keys, self._stock_logits)
        # Sharding owns the weights and their types, a compiler fuses the copies, and DataParallel clones the layers.
        is_sharded = accelerator.distributed_type not in _UNSHARDED or accelerator.parallelism_config
        if is_sharded:  # all ranks must join each pass, and later one may need this trial while the others pack
            self.takes_positions  # noqa: B018
        if is_sharded or args.torch_compile or args.n_gpu > 1 or without_adapter(model) is model:
            return
        if accelerator.mixed_precision == "bf16" and exactness.is_known_architecture(model):
            layers, frozen = set(filter(is_plain_lora, model.modules())), narrowable_layers(model)
            if frozen:
                self._keep_if_same("frozen weights in bfloat16", lambda: in_bfloat16(frozen), self._stock_logits)
            if layers and replaces_known_code(layers):
                self._keep_if_same("lean LoRA layers", lambda: lean_lora(model, layers), self._adapter_gradients)

    def undo(self) -> None:
        """Leave the model's code and its frozen weights as they were before training, and forget the trials."""
        self._changes.close()
        for name in ("takes_positions", "packs", "_rows"):
            self.__dict__.pop(name, None)

    @cached_property
    def takes_positions(self) -> bool:
        """Whether the model computes logits at each row's own positions. Liger's forward pass does not."""

        def logits(model: PreTrainedModel, rows: Batch) -> torch.Tensor:
            return model(input_ids=rows["input_ids"], logits_to_keep=rows["positions"], use_cache=False).logits

        model = self._trainer.model
        is_offered = takes_logits_to_keep(model) and not has_virtual_tokens(model)
        return is_offered and self.agrees("logits at scored positions only", logits)

    @cached_property
    def packs(self) -> bool:
        """Whether a packed row gives the logits of the padded ones."""

        def logits(model: PreTrainedModel, rows: Batch) -> torch.Tensor:
            with packed_attention(model.config):
                return packed_outputs(model, *packed(rows)).logits.view(*rows["positions"].shape, -1)

        return self.agrees("packed rows", logits)

    @contextmanager
    def narrow_logits(self) -> Iterator[None]:
        """Leave logits in 16 bits. accelerate's wrapper would copy them all to float32, and their gradient back."""
        own = vars(self._trainer.model)
        with ExitStack() as changes:
            if "_original_forward" in own:
                changes.callback(own.update, forward=own["forward"])
                changes.enter_context(self._trainer.accelerator.autocast())
                own["forward"] = own["_original_forward"]
            yield

    def agrees(self, name: str, logits: Callable[[PreTrainedModel, Batch], torch.Tensor]) -> bool:
        """Return whether a function gives the model's own logits at a batch's `positions`."""
        with self.trial():
            model = self._trainer.model
            return exactness.agrees(name, lambda: logits(model, self._rows), self._stock_logits(), self._dtype)

    def _keep_if_same(
        self, name: str, change: Callable[[], AbstractContextManager[object]], measure: Callable[[], torch.Tensor]
    ) -> None:
        with self.trial(), ExitStack() as tried:

            def changed() -> torch.Tensor:
                tried.enter_context(change())
                return measure()

            if exactness.agrees(name, changed, measure(), self._dtype):
                self._changes.push(tried.pop_all())

    def _stock_logits(self) -> torch.Tensor:
        logits = self._trainer.model(input_ids=self._rows["input_ids"], use_cache=False).logits
        return logits.take_along_dim(self._rows["positions"][..., None], dim=1)

    def _adapter_gradients(self) -> torch.Tensor:
        """A new adapter adds nothing to the logits, so only its gradients would show a difference."""
        layers = [each for each in self._trainer.model.modules() if hasattr(each, "lora_B")]
        for layer in layers:
            layer.training = True  # but not its dropout
        weights = [weight for layer in layers for weight in layer.parameters() if weight.requires_grad]
        with torch.enable_grad():
            loss = -self._stock_logits().float().log_softmax(dim=-1).gather(2, self._rows["targets"][..., None]).sum()
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True) if weights else [loss.detach()]
        return torch.cat([each.flatten() for each in gradients])

    @contextmanager
    def trial(self) -> Iterator[None]:
        """Turn dropout off, and leave no trace in the model's modes or in the random numbers of training."""
        model, args = self._trainer.model, self._trainer.args
        modes = {module: module.training for module in model.modules()}
        uncompiled = torch.compiler.set_stance("force_eager") if args.torch_compile else nullcontext()
        model.eval()
        try:
            with torch.random.fork_rng([]), torch.no_grad(), uncompiled, self._trainer.accelerator.autocast():
                yield
        finally:
            for module, mode in modes.items():
                module.training = mode

    @cached_property
    def _rows(self) -> Batch:
        """Three short rows of unequal length, of which two open alike. A real batch might not fit the stock path."""
        input_ids = exactness.trial_tokens(self._trainer.model, rows=3)
        width = input_ids.shape[1]
        input_ids[1, : width // 2] = input_ids[0, : width // 2]
        positions = (torch.arange(width // 2, width) - torch.arange(3)[:, None]).clamp(min=0)
        in_loss = torch.tensor([True, False]).expand(*positions.shape, 2)
        rows = {
            "input_ids": input_ids,
            "positions": positions,
            "targets": input_ids[:, width // 2 :],
            "in_loss": in_loss,
        }
        return {key: each.to(self._trainer.args.device) for key, each in rows.items()}

    @property
    def _mixed(self) -> torch.dtype | None:
        return {"bf16": torch.bfloat16, "fp16": torch.float16}.get(self._trainer.accelerator.mixed_precision)

    @property
    def _dtype(self) -> torch.dtype:
        return exactness.coarsest_dtype(self._trainer.model, self._mixed)
