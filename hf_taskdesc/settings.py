"""Every recipe key that TrainingArguments does not define. `taskdesc train --help` prints this file's help texts."""

from dataclasses import dataclass, field
from typing import Any, Literal


def setting(default: Any, help: str, **limits: float) -> Any:
    """A dataclass field with help text and pydantic's numeric limits (`ge`, `gt`, `le`, `lt`)."""
    return field(default=default, metadata={"help": help, "limits": limits})


@dataclass(frozen=True)
class DataSettings:
    """Data"""

    shots: int = setting(7, "Examples in each prompt.", ge=0)
    eval_shots: list[int] | Literal["all"] | None = setting(
        None, "Shot counts to score, or 'all' for 0 to `shots`. By default only `shots`."
    )
    max_eval_samples: int = setting(1024, "Episodes scored in each test split.", ge=1)
    p: int = setting(11, "Synthetic task: the prime modulus.")
    info_nats: float = setting(0.0, "Synthetic task: the description's information, from 0 to 2·ln(p−1).")
    widths: list[int] | None = setting(None, "Synthetic task: window widths [Ra, Rb], in place of `info_nats`.")
    split_by: Literal["pair", "function"] = setting(
        "pair", "Synthetic task: hold out half of the (a, b) pairs, or half of the distinct functions."
    )
    distinct_inputs: bool = setting(True, "Synthetic task: no input occurs twice in an episode.")


@dataclass(frozen=True)
class ModelSettings:
    """Model"""

    model_name_or_path: str | None = setting(None, "A Hub id or a folder. Without one, a new decoder is built.")
    attn_implementation: str | None = setting(None, "As in transformers. On a CPU, 'eager' is faster for tiny models.")
    n_layer: int = setting(2, "New decoder: layers.", ge=1)
    n_embd: int = setting(64, "New decoder: width.", ge=1)
    n_head: int = setting(4, "New decoder: attention heads.", ge=1)
    n_inner: int | None = setting(None, "New decoder: the MLP's width. By default 4 × n_embd.", ge=1)
    dropout: float = setting(0.0, "New decoder: embedding, attention and residual dropout.", ge=0, lt=1)
    activation_function: str = setting("gelu", "New decoder: as in GPT2Config.")
    tie_word_embeddings: bool = setting(False, "New decoder: share the input and output embeddings.")
    init: Literal["gpt2", "fan_in"] = setting(
        "gpt2", "New decoder: GPT-2's std 0.02, or std (3·fan_in)^−½ with embeddings at 0.3, which learns sooner."
    )
    position_init: Literal["independent", "factored"] = setting(
        "independent", "New decoder: 'factored' starts each position as a random equation vector plus a slot vector."
    )


@dataclass
class ObjectiveSettings:
    """Loss and optimiser"""

    task_prediction: bool = setting(False, "Append the task label after the query's answer, and train on it too.")
    task_loss_weight: float = setting(1.0, "loss = answer loss + this × task-label loss.", ge=0)
    loss_on_all_tokens: bool = setting(False, "Let the answer loss cover the description and the inputs too.")
    muon_learning_rate: float = setting(0.005, "With `optim: muon`: the rate for the blocks' matrices.", ge=0)
    muon_weight_decay: float = setting(0.5, "With `optim: muon`: their weight decay.", ge=0)


GROUPS = (DataSettings, ModelSettings, ObjectiveSettings)

# Where our defaults differ from TrainingArguments'.
TRAINING_DEFAULTS: dict[str, Any] = {"do_train": True, "save_total_limit": 2}
