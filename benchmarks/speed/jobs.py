"""List the jobs, each with its inputs and its peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from speed import inputs, ours, peers


@dataclass(frozen=True)
class Job:
    ours: Callable
    peers: dict[str, Callable]
    small: int  # the large input is ten times this
    shapes: tuple[str, ...] = ("",)
    write: Callable = inputs.write_rows
    passes: int = 0  # multiplications and additions for each weight and token, where that gives its limit
    patches: tuple[str, ...] = ()
    peer_command: tuple[str, ...] = ()  # Python's arguments, where the peer's script would do other work


def nothing(work):
    """For the jobs that read no file."""


BATCH_SIZES = (16, 64, 256)
TRL = {"TRL": peers.trl}
TRL_HELP = ("-c", "from trl.cli import main; main()", "sft", "--help")
GENERATE = {f"generate, batch {size}": partial(peers.generate, size) for size in BATCH_SIZES}
LM_EVAL = {f"lm-eval, batch {size}": partial(peers.lm_eval, size) for size in BATCH_SIZES}
TRAINED, ASKED = ("shared", "long"), ("shared", "apart", "long")
FOR_BFLOAT16 = ("frozen weights in bfloat16", "lean LoRA layers")
FOR_LORA = ("packed rows", "packed rows + logits at scored positions only", "attention row by row")
FOR_LORA += ("the loss in slices", *FOR_BFLOAT16)
FOR_DECODERS = ("GPT-2's shortcut", "keeping freed memory")

JOBS = {
    "lora": Job(ours.trainer, TRL, 8, TRAINED, passes=4, patches=FOR_LORA),
    "qlora": Job(ours.trainer, TRL, 8, TRAINED, passes=4),
    "full": Job(ours.trainer, TRL, 8, TRAINED, passes=6),
    "decoder": Job(ours.decoder, {"Trainer": peers.stock_trainer}, 100, write=nothing, patches=FOR_DECODERS),
    "reading": Job(ours.trainer, TRL, 500, ("turns",)),
    "scoring": Job(ours.scoring, LM_EVAL, 16, ASKED),
    "predict": Job(ours.predict, GENERATE, 16, ASKED, passes=2),
    "audit": Job(ours.audit, LM_EVAL, 16, write=inputs.write_tickets),
    "build": Job(ours.build, {"datasets": peers.from_generator}, 50_000, write=nothing),
    "merge": Job(ours.merge, {"peft": peers.merge_and_unload}, 1, write=inputs.write_adapter),
    "report": Job(ours.report, {}, 1, write=inputs.write_results),
    "start-up": Job(ours.start_up, {"TRL": peers.start_up}, 1, write=nothing, peer_command=TRL_HELP),
}
