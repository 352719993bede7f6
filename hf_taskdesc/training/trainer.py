"""Define a Trainer for episodes, with the answer loss, the task-prediction loss and the anchor's KL.

It overrides only public methods of `Trainer`.
"""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from datasets import DatasetDict
from transformers import PreTrainedModel, PreTrainedTokenizerBase, TrainerCallback
from transformers.trainer_utils import TrainOutput, get_last_checkpoint
from transformers.utils import ModelOutput

from data_builders.episodes import Scorer
from data_builders.errors import TaskDescError, first_line
from data_builders.family import TaskFamily
from data_builders.support.terminal import notice
from hf_taskdesc.data.dataset import EpisodeTable, InMemory
from hf_taskdesc.models.adapters import has_virtual_tokens, without_adapter
from hf_taskdesc.models.encodings import add_turn_end, encoding_for
from hf_taskdesc.predictors.exactness import trains_packed, window_of
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.results.distributions import references_of
from hf_taskdesc.settings.conversion import plugin_names
from hf_taskdesc.training.anchor import Anchor
from hf_taskdesc.training.arguments import ModelInit, adapted, adapted_init, loaded_model, tokenizer_of
from hf_taskdesc.training.checkpoints import LoadRenamedWeights
from hf_taskdesc.training.collate import ANCHORED, Batch, attention_mask_of, collate, summed_losses
from hf_taskdesc.training.config import TaskDescConfig
from hf_taskdesc.training.evaluating import Evaluating
from hf_taskdesc.training.fast_paths import FastPaths
from hf_taskdesc.training.hub import PushCheckpoints, Pushing
from hf_taskdesc.training.muon import build_muon
from hf_taskdesc.training.packed_attention import packed_attention, packed_outputs, takes_packs
from hf_taskdesc.training.packing import packed
from hf_taskdesc.training.rows import as_rows, checked, holds_conversations
from hf_taskdesc.training.sums import RunningSums
from hf_taskdesc.training.validation import token_accuracy

if TYPE_CHECKING:
    from peft import PeftConfig

_GPU_CHECK_STEPS = 100  # looking at the loss makes a GPU wait


class TaskDescTrainer(Evaluating, Pushing):
    """A `Trainer` that trains a causal language model on conversations or on episodes.

    It logs `answer_loss`, `task_loss` and `anchor_loss` beside `loss`. Evaluation adds `accuracy`, measured as in a
    finished run, and `token_accuracy`: the share of queries whose answer is the likeliest token at each position.
    Episodes that have choices also get `log_loss`.

    Args:
        model: A model, or the Hub id or folder of one, which is loaded with `args.model_init_kwargs`.
        args: The training arguments.
        train_dataset: A `Dataset`, a DataFrame or a list. Its rows have `messages`, or `prompt` and `completion`, or
            any other shape that `taskdesc train` reads. Or they are episodes.
        eval_dataset: The same, or a mapping from names to such.
        processing_class: The tokenizer. By default the model's own.
        model_init: In place of `model`, a function that returns a new one for each call of `train`.
        peft_config: Train a new adapter of this configuration, and not the model's own weights.
        callbacks: As for `Trainer`.
        scoring: The scorer for `accuracy`, or its name, in place of the one that the episodes name.
        encoding: How episodes become tokens. By default as the tokenizer was trained, or else as text in
            `args.prompt_format`.
        family: The episodes' task family, for the KL to each of its references, and for any tokens of its own.
        control: The control that `eval_dataset` is under, if any. The references do not see what it has spoilt.
        **kwargs: `Trainer`'s other arguments. `preprocess_logits_for_metrics` gets logits and labels as from
            `Trainer`. Without it, `compute_metrics` gets the likeliest and the right tokens of the query's answer.
    """

    loss_is_scaled_for_ga = True

    def __init__(
        self,
        model: "str | os.PathLike[str] | PreTrainedModel | None" = None,
        args: TaskDescConfig | None = None,
        *,
        train_dataset: EpisodeTable | None = None,
        eval_dataset: InMemory | None = None,
        processing_class: PreTrainedTokenizerBase | None = None,
        model_init: ModelInit | None = None,
        peft_config: "PeftConfig | None" = None,
        callbacks: Sequence[TrainerCallback] | None = None,
        scoring: str | Scorer | None = None,
        encoding: Encoding | None = None,
        family: TaskFamily | None = None,
        control: str | None = None,
        **kwargs: Any,
    ) -> None:
        args = args or TaskDescConfig()
        if not isinstance(args, TaskDescConfig):
            raise TaskDescError(f"TaskDescTrainer takes a TaskDescConfig as args, not {type(args).__name__}.")
        if kwargs.get("compute_loss_func"):
            raise TaskDescError("TaskDescTrainer has a loss of its own. For another, override compute_loss.")
        if model is None and model_init is None:
            raise TaskDescError("TaskDescTrainer takes a model, a model's name, or a model_init that returns one.")
        if isinstance(train_dataset, DatasetDict):
            raise TaskDescError("train_dataset is one split, as in train_dataset=data['train'].")
        if isinstance(model, str | os.PathLike):
            model = os.fspath(model)
            processing_class = processing_class or tokenizer_of(model, args)
        adapt = peft_config and partial(
            adapted, config=peft_config, args=args, tokenizer=processing_class, encoding=encoding
        )
        if kwargs.get("preprocess_logits_for_metrics") is None:  # otherwise it would not be given token ids
            kwargs.setdefault("compute_metrics", token_accuracy)
        if kwargs.get("compute_metrics") is token_accuracy and (
            args.batch_eval_metrics or not args.eval_do_concat_batches
        ):
            raise TaskDescError("batch_eval_metrics and eval_do_concat_batches are for a compute_metrics of your own.")
        super().__init__(
            None if model is None else loaded_model(model, args, adapt),
            args,
            train_dataset=as_rows(train_dataset),
            eval_dataset=as_rows(eval_dataset),
            processing_class=processing_class,
            model_init=model_init and adapted_init(model_init, adapt),
            callbacks=list(callbacks or ()),
            **kwargs,
        )
        # With a `model_init`, only now is there a model whose tokenizer can be found.
        tokenizer = tokenizer_of(self.model, args) if processing_class is None else processing_class
        self.processing_class = self.callback_handler.processing_class = tokenizer
        self.encoding = encoding or encoding_for(tokenizer, self.model.config, args.prompt_settings, family=family)
        self.encoding.begin_training()
        self._uses_our_collator = kwargs.get("data_collator") is None
        # An adapter is saved without a generation config, so it has to learn to stop at one of its base's end tokens.
        base = without_adapter(self.model)
        if base is self.model:
            add_turn_end(base.generation_config, self.encoding)
        if self._uses_our_collator:
            stop_token = self.encoding.stop_token(base.generation_config)
            self.data_collator = partial(
                collate, encoding=self.encoding, task_label=args.task_prediction, stop_token=stop_token
            )
        self._has_checked_rows = self._uses_our_collator and holds_conversations(self.train_dataset)
        self._tells_remarks = encoding is None  # whoever made the encoding has seen them
        self.train_dataset: Any = self._as_episodes(self.train_dataset, in_parts=True)
        self.eval_dataset: Any = self._as_episodes(self.eval_dataset)
        self._scoring = next(iter(plugin_names(scoring=scoring)), None)
        self._references = partial(references_of, family, control=control)
        self._balancing_weight = _balancing_weight(base)
        self._sums = RunningSums(self.accelerator)
        self.add_callback(self._sums)
        self.add_callback(PushCheckpoints(self))  # after the sums are saved
        self._renamed_weights = LoadRenamedWeights()
        if not (self.is_fsdp_enabled or self.is_deepspeed_enabled):  # they have checkpoints of their own
            self.add_callback(self._renamed_weights)
        self.fast_paths = FastPaths(self)
        self.add_callback(self.fast_paths)
        self._has_our_loss = type(self).compute_loss is TaskDescTrainer.compute_loss
        self._anchor = Anchor(self) if args.anchor_weight else None
        if self._anchor:
            self.add_callback(self._anchor)

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> TrainOutput:
        if self.model.dtype == torch.float16 and not (self.accelerator.scaler or self.is_deepspeed_enabled):
            raise TaskDescError(
                "The weights are float16, in which small gradients vanish. Load the model in float32 or bfloat16. "
                "An adapter on a GPU can keep them, with fp16=True."
            )
        if resume_from_checkpoint is None:
            resume_from_checkpoint = self.args.resume_from_checkpoint
        if resume_from_checkpoint is True:  # if there is none, Trainer says so
            resume_from_checkpoint = get_last_checkpoint(self.args.output_dir) or True
        checkpoint = None if isinstance(resume_from_checkpoint, bool) else resume_from_checkpoint
        self.check_rows()
        self._sums.restore(checkpoint)
        if self._anchor:
            self._anchor.restore(checkpoint)
        self._renamed_weights.resumed_from = checkpoint
        try:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self.fast_paths.undo()

    def check_rows(self) -> None:
        """Refuse a training row that is damaged or too long before step 1, and not when its batch comes up."""
        if self._uses_our_collator and not self._has_checked_rows:
            self.train_dataset = checked(self.train_dataset, self.encoding, self.args)
        self._has_checked_rows = True
        strategy, columns = self.args.train_sampling_strategy, getattr(self.train_dataset, "column_names", None) or ()
        needs_lengths = self._uses_our_collator and strategy not in ("random", "sequential")
        if needs_lengths and self.args.length_column_name not in columns:
            raise TaskDescError(
                f"train_sampling_strategy: {strategy} needs a Dataset of episodes with the column "
                f"'{self.args.length_column_name}'. Leave it out, since packed batches have no padding to save."
            )
        for remark in self.encoding.remarks if self._tells_remarks else ():
            notice(remark)

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        add_turn_end(without_adapter(self.model).generation_config, self.encoding)  # `model_init` makes new models
        super().save_model(*args, **kwargs)

    def get_batch_samples(
        self, epoch_iterator: Iterator[Batch], num_batches: int, device: torch.device
    ) -> tuple[list[Batch], torch.Tensor | None]:
        """Return a step's micro-batches, and each loss's count of tokens over all of them and all ranks.

        Each loss is a mean over its own tokens, so each needs its own count.
        """
        # Resumed from its last step in the middle of an epoch, Trainer would take one step more.
        if 0 < self.state.max_steps <= self.state.global_step:
            self.control.should_training_stop = True
            return [], None
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        counts = torch.zeros(2, dtype=torch.long, device=device)
        if self._anchor:
            batches = self._anchor.joined(batches, self.state.global_step)
        for batch in batches:
            counts += batch["in_loss"][..., :ANCHORED].sum(dim=(0, 1)).to(device)
            if self.args.include_num_input_tokens_seen == "non_padding":
                batch["attention_mask"] = attention_mask_of(batch)  # Trainer counts by it
            if "dropped_examples" in batch:
                self._sums.add(n_shortened=batch["dropped_examples"].count_nonzero())
        self._sums.steps += bool(batches)
        return batches, self.accelerator.reduce(counts, "sum") if self.accelerator.num_processes > 1 else counts

    def training_step(
        self, model: PreTrainedModel, inputs: Batch, num_items_in_batch: torch.Tensor | None = None
    ) -> torch.Tensor:
        with self.packing(inputs):
            loss = super().training_step(model, inputs, num_items_in_batch)
        self._sums.add(loss=loss)  # Trainer's own sum is lost on resuming
        return loss

    def compute_loss(
        self,
        model: PreTrainedModel,
        inputs: Batch,
        return_outputs: bool = False,
        num_items_in_batch: torch.Tensor | None = None,
    ) -> Any:
        """Return the mean answer loss, plus the mean loss on the task label and the anchor's KL, each weighted."""
        anchor_rows = inputs.get("anchor_rows")
        if return_outputs:  # whoever asks for them expects them by row
            outputs = self.scored_outputs(model, inputs)
        else:
            inputs, outputs = self.outputs_of(model, inputs)
        sums = summed_losses(outputs.logits, inputs, self.args.label_smoothing_factor).sum(dim=0)
        if num_items_in_batch is None:
            answer, task = sums / inputs["in_loss"][..., :ANCHORED].sum(dim=(0, 1)).clamp(min=1)
        else:
            # Gradients are averaged over ranks, while these parts should add up.
            answer, task = sums / num_items_in_batch.clamp(min=1) * self.accelerator.num_processes
            self._sums.add(answer_loss=answer, task_loss=task)
        loss = answer + self.args.task_loss_weight * task
        if self._anchor and anchor_rows is not None:
            anchored = outputs.logits[inputs["in_loss"][..., ANCHORED]]
            divergence = self._anchor.loss(anchored, anchor_rows) * self.accelerator.num_processes
            self._sums.add(anchor_loss=divergence)
            loss = loss + self.args.anchor_weight * divergence
        if self._balancing_weight:  # it is a mean over this micro-batch, which has its share of the step
            share = (
                1
                if num_items_in_batch is None
                else inputs["in_loss"][..., 0].sum() / num_items_in_batch[0] * self.accelerator.num_processes
            )
            loss = loss + self._balancing_weight * share * outputs.aux_loss.to(loss.device)
        if loss.is_cpu or self.state.global_step % _GPU_CHECK_STEPS == 0:
            _check_finite(loss.item(), self.state.global_step + 1)
        return (loss, outputs) if return_outputs else loss

    def packing(self, inputs: Batch) -> AbstractContextManager[None]:
        """Return a context in which `outputs_of` packs this batch, if that is exact and worth it."""
        return packed_attention(self.model.config) if self._may_pack(inputs) else nullcontext()

    def outputs_of(self, model: PreTrainedModel, inputs: Batch) -> tuple[Batch, ModelOutput]:
        """Return the batch as the model has read it, packed or not, and the outputs at its scored positions."""
        if not takes_packs(self.model.config):
            return inputs, self.scored_outputs(model, inputs)
        row, pack = packed(inputs)
        with self.fast_paths.narrow_logits():
            return row, packed_outputs(model, row, pack)

    def scored_outputs(self, model: PreTrainedModel, inputs: Batch) -> ModelOutput:
        """Run the model, and return its outputs with logits at the scored positions only."""
        input_ids, positions = inputs["input_ids"], inputs["positions"]
        options: dict[str, Any] = {"use_cache": False}
        if has_virtual_tokens(self.model) or self._balancing_weight:  # padding must not count in the experts' load
            options["attention_mask"] = attention_mask_of(inputs)
        if self.fast_paths.takes_positions:
            return model(input_ids=input_ids, logits_to_keep=positions, **options)
        outputs = model(input_ids=input_ids, **options)
        own = outputs.logits[:, -input_ids.shape[1] :]  # after any virtual tokens
        outputs["logits"] = own.take_along_dim(positions[..., None], dim=1)
        return outputs

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs or "train_loss" in logs:  # the second is the summary at the end
            means = self._sums.take()
            _check_finite(means["answer_loss"] + means["task_loss"], self.state.global_step)
            if means["n_shortened"]:
                logs["n_shortened"] = means["n_shortened"]
            if "loss" in logs:
                parts = {"task_loss": self.args.task_prediction, "anchor_loss": self.args.anchor_weight}
                logs |= {name: means[name] for name in ("loss", "answer_loss", *filter(parts.get, parts))}
        super().log(logs, start_time)

    def create_optimizer(self, model: PreTrainedModel | None = None) -> torch.optim.Optimizer:
        if self.args.optim == "muon" and getattr(self, "optimizer", None) is None:
            if self.is_fsdp_enabled or self.is_deepspeed_enabled:
                raise TaskDescError("Muon needs whole matrices, so it does not work with FSDP or DeepSpeed.")
            self.optimizer = build_muon(self.model, self.args, self.get_decay_parameter_names(self.model))
        with _explained("optim"):
            return super().create_optimizer(model)

    def create_scheduler(self, *args: Any, **kwargs: Any) -> torch.optim.lr_scheduler.LRScheduler:
        with _explained("lr_scheduler_type"):
            return super().create_scheduler(*args, **kwargs)

    def _may_pack(self, inputs: Batch) -> bool:
        """Return whether packing this batch is exact, and is worth it."""
        args = self.args
        # A small decoder's rows are short and alike in length, and a compiled model wants few shapes.
        if not isinstance(self.encoding, TextEncoding) or args.torch_compile:
            return False
        # NEFTune scales its noise by the row's length, and the others divide a batch among devices.
        if args.neftune_noise_alpha or args.n_gpu > 1 or self.accelerator.parallelism_config:
            return False
        # The trial comes before the batch's length, which differs between ranks that must all join it.
        may_pack = trains_packed(self.model) and self.fast_paths.packs
        return may_pack and inputs["input_ids"].shape[1] <= window_of(self.model.config)


def _balancing_weight(model: PreTrainedModel) -> float:
    """Return the weight of the loss that spreads tokens over experts, or 0 unless the model's config asks for it."""
    config = model.config.get_text_config()
    names = ("router_aux_loss_coef", "aux_loss_coef")
    weights = [getattr(holder, name) for holder in (model, config) for name in names if hasattr(holder, name)]
    return weights[0] if weights and getattr(config, "output_router_logits", False) else 0.0


@contextmanager
def _explained(key: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ImportError) as error:
        raise TaskDescError(f"Cannot use this {key}: {first_line(error)}") from error


def _check_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise TaskDescError(
            f"The loss is {'NaN' if math.isnan(loss) else 'infinite'} at step {step}: training has diverged. "
            "Lower the learning rate, add warmup_steps or max_grad_norm, or use bf16 for fp16."
        )
