"""Declare the settings of a run: its data, its decoder or adapter, its training and its report."""

from dataclasses import dataclass
from typing import Any, Literal

from hf_taskdesc.settings.declaring import PREFIX_HELP, ROLE_HELP, SCORING_OPTIONS_HELP, setting
from hf_taskdesc.settings.predictor_parts import EndpointSettings, ModelSettings, PluginSettings, PromptSettings

Control = Literal["wrong_description", "uninformative_description", "shuffled_labels"]


@dataclass(frozen=True)
class DataSettings:
    """The data that a run trains on and is scored on."""

    task_family: str = setting(
        "synthetic",
        "synthetic, urns, cofe, spelling, instructions, or your own, as in my_tasks.py:Family. It builds the data.",
    )
    task_options: dict[str, Any] | None = setting(
        None,
        "The family's options, as in '{tasks: 8}'. To sweep one: --task_options.tasks 8 64.",
    )
    dataset_name: str | None = setting(
        None, "Your fine-tuning file, or a dataset's Hub id or folder, from `taskdesc build` or not."
    )
    dataset_config: str | None = setting(None, "Its config. By default the one that `condition` or `info_nats` names.")
    dataset_revision: str | None = setting(None, "Its branch, tag or commit on the Hub.")
    input_column: str = setting("input", "Your own data: its name, position or dotted path. Usual names are found.")
    output_column: str = setting("output", "The same for the answers.")
    sheet: str | None = setting(None, "Your own xlsx file: the sheet, where several have both columns.")
    file_encoding: str | None = setting(None, "Of your own text files, such as cp1250. By default it is detected.")
    descriptions: str | dict[str, Any] | None = setting(
        None,
        "Your own data: a YAML file as for an audit, with the prompt to train on, or rewordings of the data's own.",
    )
    description_role: Literal["auto", "user", "system"] = setting("auto", ROLE_HELP)
    input_prefix: str | None = setting(None, PREFIX_HELP)
    shots: int = setting(
        7, "Examples in each prompt. By default none for your own data, and no more than a dataset has.", ge=0
    )
    eval_shots: list[int] | Literal["all"] | None = setting(
        None, "Numbers of examples to score with, or 'all' for 0 to `shots`. By default only `shots`."
    )
    max_eval_samples: int = setting(1024, "Episodes scored in each test split.", ge=1)
    skip_queries: int = setting(
        0, "Pass over the first this many queries of each task, to confirm a finding on fresh ones.", ge=0
    )
    max_train_samples: int | None = setting(None, "Train on a fixed set of at most this many episodes.", ge=1)
    eval_splits: list[Literal["test", "test_seen"]] | None = setting(
        None, "The splits to score. By default the family's `scored_splits`, or else all."
    )
    condition: str | None = setting(None, "The description's level, by name. By default a family's fullest.")
    tasks: list[str] | None = setting(None, "Score only these tasks.")
    scoring: str | None = setting(
        None,
        "In place of the data's own: exact, normalised, word_set, contains, json, number, regex, rouge_l, chrf, or "
        "yours, as in scorer.py:score.",
    )
    scoring_options: dict[str, Any] | None = setting(None, SCORING_OPTIONS_HELP)
    source: str | None = setting(
        None,
        "CoFE, spelling, instructions: a local copy of upstream, and no download. Your own family gets it as `source`.",
    )
    cofe_variant: str = setting("only_primitive_coverage", "CoFE: which of upstream's six files.")
    test_share: float | None = setting(
        None,
        "The share that is held out, where 1 is all. By default 0.3 of the instruction tasks. Of your own data, it is "
        "its own test split, or else a fifth of the rows and at most 1,000.",
        gt=0,
        le=1,
    )
    test_tasks: list[str] | None = setting(None, "Instructions: the tasks to hold out, in place of a random share.")
    p: int = setting(11, "Synthetic task: the prime modulus.")
    info_nats: float = setting(0.0, "The level, by its information. The synthetic task and the urns take any.")
    widths: list[int] | None = setting(None, "Synthetic task: window widths [Ra, Rb], in place of `info_nats`.")
    split_by: Literal["pair", "function"] = setting(
        "function", "Synthetic task: hold out distinct functions or, as the paper does, (a, b) pairs."
    )
    train_share: float = setting(0.5, "Synthetic task: the share of them that is for training.", gt=0, lt=1)
    distinct_inputs: bool = setting(True, "Synthetic task: no input occurs twice in an episode, unless skewed.")
    repeats_in_training: bool = setting(False, "Synthetic task: let inputs recur in training episodes all the same.")
    input_skew: float = setting(
        0.0, "Synthetic task: training starts with P(x) ∝ x^−input_skew, and likewise for y. 0 is uniform.", ge=0
    )
    input_skew_until: float | None = setting(
        0.4, "The share of max_steps over which that skew falls to 0. With null it stays.", gt=0, le=1
    )
    arbitrary_labels: bool = setting(
        False, "Synthetic task, as a control: describe each (a, b) as if it were another pair, always the same one."
    )


@dataclass(frozen=True)
class ReportSettings:
    """The report of a run or a sweep."""

    metric: str = setting("accuracy", "The column of results.jsonl that it opens with, such as log_loss or kl_bayes.")
    compare_with_base: bool = setting(
        True, "Your own data: also score the untuned model, and check whether the tuned one still listens."
    )


@dataclass(frozen=True)
class ProbeSettings:
    """Controls, further levels to score at, and remedies for a partial description."""

    control: Control | None = setting(
        None, "In training and test: wrong_description, uninformative_description or shuffled_labels."
    )
    eval_controls: list[Control] | None = setting(None, "Also score the model under each of these controls.")
    eval_conditions: list[str] | None = setting(None, "Also score the model at these levels, or at 'all'.")
    eval_info_nats: list[float] | None = setting(None, "The same, with the levels given by their information.")
    mix_conditions: list[str] | None = setting(None, "Train on an even mix of these levels, in place of the run's own.")
    mix_info_nats: list[float] | None = setting(None, "The same, with the levels given by their information.")
    description_dropout: float = setting(0.0, "The share of training episodes with no description.", ge=0, le=1)

    @property
    def mixes_levels(self) -> bool:
        """Whether training sees several levels, so that the model has none of its own."""
        return bool(self.mix_info_nats or self.mix_conditions)


@dataclass(frozen=True)
class AdapterSettings:
    """The LoRA adapter."""

    use_peft: bool = setting(False, "Train a LoRA adapter in place of all weights.")
    lora_r: int = setting(16, "Its rank.", ge=1)
    lora_alpha: int = setting(32, "Its scale is lora_alpha / lora_r.", ge=1)
    lora_dropout: float = setting(0.05, "Dropout on its input.", ge=0, lt=1)
    lora_target_modules: list[str] | None = setting(None, "By default all linear layers but the head.")


@dataclass(frozen=True)
class DecoderSettings:
    """The decoder that is built when no model is named."""

    model_type: str = setting("gpt2", "Any causal architecture of transformers, such as llama for rotary positions.")
    config_overrides: dict[str, Any] | None = setting(None, "Other keys of its config, as in '{hidden_act: gelu}'.")
    n_layer: int = setting(2, "Layers.", ge=1)
    n_embd: int = setting(64, "Width.", ge=1)
    n_head: int = setting(4, "Attention heads.", ge=1)
    n_inner: int | None = setting(None, "The MLP's width. By default 4 × n_embd.", ge=1)
    dropout: float = setting(0.0, "Embedding, attention and residual dropout.", ge=0, lt=1)
    activation_function: str = setting("gelu", "GPT-2 only: as in GPT2Config.")
    init: Literal["gpt2", "fan_in"] = setting(
        "gpt2",
        "GPT-2's std 0.02; or fan_in, which learns sooner: std (3·fan_in)^−½, and 0.3 for both embeddings.",
    )
    position_init: Literal["independent", "factored", "slots"] = setting(
        "independent",
        "GPT-2 only: 'factored' starts each position as its example's vector plus its slot's, and 'slots' as its "
        "slot's alone.",
    )

    @property
    def block_weights(self) -> int:
        """The number of weights in the blocks' matrices."""
        return self.n_layer * self.n_embd * (4 * self.n_embd + 2 * (self.n_inner or 4 * self.n_embd))


@dataclass
class ObjectiveSettings:
    """The loss and the optimiser."""

    task_prediction: bool = setting(False, "Append the task label after the query's answer, and train on it too.")
    task_loss_weight: float = setting(0.1, "loss = answer loss + this × task-label loss.", ge=0)
    anchor_weight: float = setting(
        0.0, "Keep the model listening: the weight of a KL to its base, on your inputs under other instructions.", ge=0
    )
    anchor_prompts: str | None = setting(None, "A file of prompts, as for `predict`, to anchor in place of those.")
    muon_learning_rate: float = setting(0.005, "With `optim: muon`: the rate for the blocks' matrices.", ge=0)
    muon_weight_decay: float = setting(0.5, "With `optim: muon`: their weight decay.", ge=0)
    muon_split_qkv: bool = setting(
        False, "With `optim: muon`: update GPT-2's queries, keys and values as three matrices, and not as one."
    )


@dataclass(frozen=True)
class StoppingSettings:
    """When training stops."""

    early_stopping_patience: int | None = setting(
        None, "Your own data: stop after this many validations with no gain, and keep the best model.", ge=1
    )


@dataclass(frozen=True)
class TrainingSettings:
    """The keys of `TaskDescConfig` that a run reads before it has built that config. It declares them itself."""

    output_dir: str | None
    do_train: bool
    seed: int
    data_seed: int | None
    task_prediction: bool
    anchor_weight: float
    anchor_prompts: str | None
    optim: str
    max_steps: int
    num_train_epochs: float
    per_device_train_batch_size: int
    gradient_accumulation_steps: int
    eval_strategy: str
    save_strategy: str
    lr_scheduler_type: str
    load_best_model_at_end: bool
    early_stopping_patience: int | None
    metric_for_best_model: str | None
    save_total_limit: int | None
    resume_from_checkpoint: str | None
    use_cpu: bool
    bf16: bool
    fp16: bool
    tf32: bool | None
    torch_compile: bool
    torch_compile_backend: str | None
    torch_compile_mode: str | None
    push_to_hub: bool
    hub_model_id: str | None

    @property
    def choosing_keys(self) -> list[str]:
        """The keys that have training choose by a score, for which it needs validation rows."""
        chooses = {
            "load_best_model_at_end": self.load_best_model_at_end,
            "early_stopping_patience": self.early_stopping_patience,
            "save_strategy": self.save_strategy == "best",
            "lr_scheduler_type": self.lr_scheduler_type in ("reduce_lr_on_plateau", "greedy"),
        }
        return [key for key, does in chooses.items() if does and self.do_train]

    @property
    def validation_metric(self) -> str:
        """The score that training chooses by, without the prefix that Trainer logs it under."""
        return (self.metric_for_best_model or "loss").removeprefix("eval_").removeprefix("validation_")

    @property
    def episodes_a_step(self) -> int:
        """The number of episodes that one rank trains on in a step."""
        return self.per_device_train_batch_size * self.gradient_accumulation_steps


GROUPS = (
    *(DataSettings, ProbeSettings, ModelSettings, AdapterSettings, DecoderSettings),
    *(ObjectiveSettings, StoppingSettings, PromptSettings, EndpointSettings, PluginSettings, ReportSettings),
)
