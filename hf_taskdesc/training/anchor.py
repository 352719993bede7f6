"""Hold a model to its base while it trains, by a KL between the two on training inputs under other instructions.

The base is the model as training begins. Its replies and their likeliest tokens are found once, before the first step,
so no second model is ever in memory. The rows then join the training batches, and need no pass of their own.
"""

import math
from collections.abc import Sized
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from data_builders.episodes import Episode, as_episodes
from data_builders.errors import TaskDescError
from data_builders.support.terminal import progress_bar
from hf_taskdesc.listening.anchor_prompts import from_file, under_other_instructions
from hf_taskdesc.listening.replies import openings
from hf_taskdesc.predictors.decoding import Tokens
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.training.collate import ANCHORED, Batch, stacked
from hf_taskdesc.training.validation import holds_episodes

if TYPE_CHECKING:
    from hf_taskdesc.training.trainer import TaskDescTrainer

_FILE = "anchor.safetensors"  # in a checkpoint, whose weights may no longer be the base's
_TOKEN_KEYS = ("likeliest", "logprobs")

_ROWS_AN_ANCHOR = 4  # training rows for each anchored one
_USES = 3  # of each anchored row, until there are `_MOST_ROWS`
_MOST_ROWS = 1024
_REPLY_TOKENS = 4  # a reply's opening decides what it will be
_LIKELIEST = 64  # tokens at each position. All others count as one.
_FEWEST_LOOKED_AT = 256  # training rows, for the instructions that the data has


class Anchor(TrainerCallback):
    """The anchored rows of one trainer, each with the base's distribution at every token of its reply."""

    def __init__(self, trainer: "TaskDescTrainer") -> None:
        if not isinstance(trainer.encoding, TextEncoding):
            raise TaskDescError("anchor_weight holds a model to instructions in words, which this model cannot read.")
        self._trainer = trainer
        self._rows: Batch = {}  # a batch of all of them, and `_TOKEN_KEYS` as [row, reply token, likeliest]

    def restore(self, checkpoint: str | None) -> None:
        """Load the rows from a checkpoint, if there is one."""
        if not checkpoint:
            return
        if not (path := Path(checkpoint, _FILE)).exists():
            raise TaskDescError(f"{checkpoint} has no {_FILE}, so training cannot go on from it with anchor_weight.")
        self._rows = load_file(path)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if not self._rows:  # every rank finds the same rows, since ranks that share the weights must join each pass
            wanted = min(_MOST_ROWS, math.ceil(state.max_steps * self._a_step / _USES))
            self._rows = self._with_the_bases_tokens(self._replies(self._episodes(wanted)))

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if args.should_save and (folder := Path(args.output_dir, f"checkpoint-{state.global_step}")).is_dir():
            save_file(self._rows, folder / _FILE)

    def joined(self, batches: list[Batch], step: int) -> list[Batch]:
        """Return a step's micro-batches, each with its share of the step's anchored rows.

        Which rows those are depends on the step alone, and not on how ranks and accumulation divide it.
        """
        args, size = self._trainer.args, len(self._rows["input_ids"])
        rows = torch.arange(math.ceil(step * self._a_step), math.ceil((step + 1) * self._a_step)) % size
        shares = rows[args.process_index :: args.world_size].tensor_split(max(len(batches), 1))
        return [
            stacked(batch, self._batch(share)) | {"anchor_rows": share} if len(share) else batch
            for batch, share in zip(batches, shares, strict=False)
        ]

    def loss(self, logits: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        """Return these rows' part of the step's mean KL(base ‖ model). `logits` are [their reply token, vocabulary]."""
        is_reply = self._rows["in_loss"][..., ANCHORED]
        rows = rows.cpu()
        likeliest, base = (self._rows[key][rows][is_reply[rows]].to(logits.device) for key in _TOKEN_KEYS)
        divergence = functional.kl_div(_lumped(logits, likeliest), base, reduction="sum", log_target=True)
        return divergence / (self._a_step * is_reply.sum().item() / len(is_reply))

    @property
    def _a_step(self) -> float:
        """The mean number of anchored rows in a step."""
        args = self._trainer.args
        return args.train_batch_size * args.gradient_accumulation_steps * args.world_size / _ROWS_AN_ANCHOR

    def _episodes(self, wanted: int) -> list[Episode]:
        dataset: Any = self._trainer.train_dataset
        rng = np.random.default_rng(self._trainer.args.seed)
        looked_at = max(wanted, _FEWEST_LOOKED_AT)
        if isinstance(dataset, Sized) and hasattr(dataset, "__getitem__"):
            order = rng.permutation(len(dataset))[:looked_at]
            rows = [dataset[row] for row in np.resize(order, max(wanted, len(order))).tolist()]
        else:
            rows = list(islice(dataset, looked_at))
        if not holds_episodes(rows):
            raise TaskDescError("anchor_weight needs conversations or episodes, and not rows for your own collator.")
        if path := self._trainer.args.anchor_prompts:
            given = from_file(path, as_episodes(rows))
            return [given[row] for row in rng.permutation(len(given))[:wanted]]
        return list(islice(under_other_instructions(as_episodes(rows)), wanted))

    def _replies(self, episodes: list[Episode]) -> list[tuple[Tokens, Tokens]]:
        """Return each prompt that fits with the opening of the base's reply, in the episodes' order."""
        trainer, found = self._trainer, {}
        predictor = LocalPredictor(trainer.model, trainer.encoding, trainer.args.train_batch_size, with_logprobs=False)
        is_hidden = trainer.args.disable_tqdm or trainer.args.process_index > 0
        with trainer.fast_paths.trial(), progress_bar("Asking the base", len(episodes), disable=is_hidden) as bar:
            for row, prompt, reply in openings(predictor, episodes, _REPLY_TOKENS):
                found[row] = prompt, reply
                bar.update()
        if not found:
            raise TaskDescError(
                "No prompt of the anchor fits the model."
                if episodes
                else "anchor_weight needs rows that have an input beside their instruction, or else anchor_prompts."
            )
        return [found[row] for row in sorted(found)]

    def _with_the_bases_tokens(self, replies: list[tuple[Tokens, Tokens]]) -> Batch:
        trainer, likeliest, logprobs = self._trainer, [], []
        self._rows = rows = _as_batch(replies)
        for some in torch.arange(len(replies)).split(trainer.args.train_batch_size):
            batch = {key: each.to(trainer.args.device) for key, each in self._batch(some).items()}
            with trainer.packing(batch), trainer.fast_paths.trial():
                batch, outputs = trainer.outputs_of(trainer.model, batch)
            logits = outputs.logits[batch["in_loss"][..., ANCHORED]]
            likeliest.append(logits.topk(min(_LIKELIEST, logits.shape[1] - 1)).indices)
            logprobs.append(_lumped(logits, likeliest[-1]))
        is_reply = rows["in_loss"][..., ANCHORED]
        for key, parts in zip(_TOKEN_KEYS, (likeliest, logprobs), strict=True):
            values = torch.cat(parts).cpu()
            rows[key] = values.new_zeros(*is_reply.shape, values.shape[1])
            rows[key][is_reply] = values
        return rows

    def _batch(self, rows: torch.Tensor) -> Batch:
        batch = {key: each[rows] for key, each in self._rows.items() if key not in _TOKEN_KEYS}
        return batch | {"input_ids": batch["input_ids"][:, : batch["positions"].max() + 1]}


def _as_batch(replies: list[tuple[Tokens, Tokens]]) -> Batch:
    """Lay prompts and their replies out as `collate` does, with the replies in the anchor's loss alone."""

    def padded(rows: list[Tokens]) -> torch.Tensor:
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True)

    is_reply = padded([[1] * len(reply) for _, reply in replies]).bool()
    return {
        "input_ids": padded([prompt + reply[:-1] for prompt, reply in replies]),
        "positions": padded([[len(prompt) - 1 + at for at in range(len(reply))] for prompt, reply in replies]),
        "targets": padded([reply for _, reply in replies]),
        "is_query": torch.zeros_like(is_reply),
        "in_loss": functional.pad(is_reply[..., None], (ANCHORED, 0)),
    }


def _lumped(logits: torch.Tensor, likeliest: torch.Tensor) -> torch.Tensor:
    """Return the log-probabilities of these tokens, and last that of all others together."""
    logprobs = logits.float().log_softmax(dim=-1)
    others = logprobs.scatter(1, likeliest, torch.finfo(logprobs.dtype).min).logsumexp(dim=-1, keepdim=True)
    return torch.cat([logprobs.gather(1, likeliest), others], dim=1)
