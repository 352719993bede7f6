"""Hold a signal back until the step is over and a checkpoint is saved. Trainer's own way can save in mid-step."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from accelerate import Accelerator
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from data_builders.support.terminal import notice

# The last is how submitit announces pre-emption and a time limit.
SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]
# The launcher's process id, if there is one. These are variables that torchrun and accelerate set.
_LAUNCHER = os.getppid() if {"TORCHELASTIC_RUN_ID", "ACCELERATE_USE_CPU"} & os.environ.keys() else None


class SaveOnSignal(TrainerCallback):
    """A callback that saves a checkpoint when a signal comes.

    After the checkpoint, the signal takes its usual course, on every rank. A second Ctrl-C does not wait.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator = accelerator
        self.handlers: dict[int, Any] = {}
        self.received: list[int] = []
        self.agreed = 0

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Hold signals back while this is open."""
        if threading.current_thread() is threading.main_thread():
            usable = (number for number in SIGNALS if signal.getsignal(number) not in (None, signal.SIG_IGN))
            self.handlers = {number: signal.signal(number, self._hold) for number in usable}
        try:
            yield
        finally:
            for number, handler in self.handlers.items():
                signal.signal(number, handler)
        for number in self.received:  # after the last step
            signal.raise_signal(number)

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        # Ranks outlive a launcher that is killed, and would keep the folder from the next launch.
        if _LAUNCHER not in (None, os.getppid()):
            self.received.append(signal.SIGTERM)
        self.agreed = self.received[0] if self.received else 0
        if args.world_size > 1:
            self.agreed = int(self.accelerator.gather(torch.tensor([self.agreed], device=args.device)).max())
        control.should_save = control.should_save or bool(self.agreed)

    def on_save(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object) -> None:
        if not (number := self.agreed):
            return
        self.agreed, self.received = 0, [other for other in self.received if other != number]
        with suppress(OSError):  # whoever read the output may be gone
            if args.should_save:
                notice(f"{signal.Signals(number).name}: saved step {state.global_step}. The same command resumes.")
        if number in self.handlers:
            signal.signal(number, self.handlers[number])
        signal.raise_signal(number)
        if number in self.handlers:  # its handler let the process live
            signal.signal(number, self._hold)

    def _hold(self, number: int, _: object) -> None:
        if number == signal.SIGINT and number in self.received and self.accelerator.num_processes == 1:
            raise KeyboardInterrupt
        self.received.append(number)
