"""Declare the typed parts of a command's settings. Each field is a recipe key or an option, with its `--help` text.

To add a key, add a field to the part that it belongs to. Its default must do what was done without it, since a stored
run that lacks the key gets that default. If the key changes no result, list it in `identity.INCIDENTAL` too.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from data_builders.plugins import is_plugin_name, short_name

Control = Literal["wrong_description", "uninformative_description", "shuffled_labels"]
Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Values = Mapping[str, Any]  # flat settings, as a recipe or a record has them. Only this folder reads them by key.
Part = TypeVar("Part")

_SCORING_OPTIONS = "For number, regex or a class of your own, as in '{tolerance: 0.01}'."

LOCAL = "local"  # in place of an endpoint's URL

LIMITS_OF: dict[object, dict[str, float]] = {}  # by field. HfArgumentParser would refuse them in its metadata.


def setting(default: Any, help: str, **limits: float) -> Any:
    """Make a dataclass field with help text and pydantic's numeric limits (`ge`, `gt`, `le`, `lt`)."""
    made = field(default=default, metadata={"help": help})
    LIMITS_OF[made] = limits
    return made


def part_of(kind: type[Part], values: Values) -> Part:
    """Fill one class of settings from flat values."""
    return kind(**{key: values[key] for key in keys_of(kind)})


def keys_of(kind: Any) -> list[str]:
    """List the keys of one class of settings."""
    return [each.name for each in fields(kind)]


@dataclass(frozen=True)
class DataSettings:
    """The data that a run trains on and is scored on."""

    task_family: str = setting(
        "synthetic",
        "synthetic, urns, cofe, spelling, instructions, or your own, as in my_tasks.py:Family. It builds the data.",
    )
    task_options: dict[str, Any] | None = setting(
        None,
        "The options of the urns or of your own family, as in '{tasks: 8}'. To sweep one: --task_options.tasks 8 64.",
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
        "Your own data: a YAML file of `name: text`, with rewordings of its instruction, or with one that it lacks.",
    )
    shots: int = setting(7, "Examples in each prompt. Your own data gets none unless you ask.", ge=0)
    eval_shots: list[int] | Literal["all"] | None = setting(
        None, "Numbers of examples to score with, or 'all' for 0 to `shots`. By default only `shots`."
    )
    max_eval_samples: int = setting(1024, "Episodes scored in each test split.", ge=1)
    skip_queries: int = setting(
        0, "Pass over the first this many queries of each task, to confirm a finding on fresh ones.", ge=0
    )
    max_train_samples: int | None = setting(None, "Train on a fixed set of at most this many episodes.", ge=1)
    eval_splits: list[Literal["test", "test_seen"]] | None = setting(None, "The splits to score. By default all.")
    condition: str | None = setting(None, "The description's level, by name. By default a family's fullest.")
    tasks: list[str] | None = setting(None, "Score only these tasks.")
    scoring: str | None = setting(
        None,
        "In place of the data's own: exact, normalised, word_set, contains, json, number, regex, rouge_l, chrf, or "
        "yours, as in scorer.py:score.",
    )
    scoring_options: dict[str, Any] | None = setting(None, _SCORING_OPTIONS)
    source: str | None = setting(None, "CoFE, spelling, instructions: a local copy of upstream, and no download.")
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
    input_skew_until: float = setting(0.4, "The share of max_steps over which that skew falls to 0.", gt=0, le=1)
    arbitrary_labels: bool = setting(
        False, "Synthetic task, as a control: describe each (a, b) as if it were another pair, always the same one."
    )


@dataclass(frozen=True)
class ReportSettings:
    """The report of a run or a sweep."""

    metric: str = setting("accuracy", "The column of results.jsonl that it opens with, such as log_loss or kl_bayes.")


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
class ModelSettings:
    """The pretrained model, and how it is loaded."""

    model_name_or_path: str | None = setting(
        None,
        "A model or an adapter (Hub id or folder), or an endpoint's model. An audit takes several. Without one, "
        "training builds a new decoder.",
    )
    model_revision: str | None = setting(None, "Its branch, tag or commit on the Hub.")
    trust_remote_code: bool = setting(False, "Run the Python code that comes with the model.")
    dtype: Dtype = setting(
        "auto",
        "The weights' type. auto is 16 bits on a GPU, but float32 for full fine-tuning. On a CPU it is float32, but "
        "bfloat16 for scoring a model of width 512 or more where the CPU has instructions for that.",
    )
    attn_implementation: str | None = setting(None, "As in transformers. On a CPU, 'eager' is faster for tiny models.")
    load_in_4bit: bool = setting(False, "Quantise to nf4 with bitsandbytes. With use_peft, this is QLoRA.")
    load_in_8bit: bool = setting(False, "Quantise to int8 with bitsandbytes.")


@dataclass(frozen=True)
class AdapterSettings:
    """The LoRA adapter."""

    use_peft: bool = setting(False, "Train a LoRA adapter in place of all weights.")
    lora_r: int = setting(16, "Its rank.", ge=1)
    lora_alpha: int = setting(32, "Its scale is lora_alpha / lora_r.", ge=1)
    lora_dropout: float = setting(0.05, "Dropout on its input.", ge=0, lt=1)
    lora_target_modules: list[str] | None = setting(None, "By default all linear layers but the head.")


@dataclass(frozen=True)
class PromptSettings:
    """How prompts are written, and how replies are obtained."""

    encoding: str = setting(
        "auto",
        "text: the model's own tokenizer. words: a token for each word of the data. paper: the paper's token ids "
        "(synthetic task and CoFE). pairs: one token for x and y. equations: the answer's token names x and y too, "
        "which learns fastest. auto: what the model knows, or for a new decoder the family's own tokens, else words.",
    )
    prompt_format: Literal["auto", "plain", "chat", "vicuna"] = setting(
        "auto", "auto is the format that the model was trained with here, else chat if it has a template, else plain."
    )
    max_length: int | None = setting(None, "The most tokens in prompt and reply. By default the model's.", ge=1)
    drop_examples: bool = setting(False, "Let a prompt that does not fit lose its first examples, and record that.")
    eval_method: Literal["auto", "generate", "rank"] = setting(
        "auto", "Generate greedily, or rank the closed set of answers. auto ranks where it can."
    )
    max_new_tokens: int | None = setting(None, "The longest reply. By default, as long as its score needs.", ge=1)
    reply: Literal["answer", "task_and_answer", "explanation"] = setting(
        "answer", "Synthetic task, without training: also ask for a and b, or for those and an explanation."
    )


@dataclass(frozen=True)
class EndpointSettings:
    """The server that answers in place of a local model."""

    endpoint: str | None = setting(
        None,
        "An OpenAI-compatible URL, such as http://127.0.0.1:8000/v1. An audit takes one for each model, or 'local'.",
    )
    api_key_env: str | None = setting(
        None, "The environment variable that holds its key. By default only OpenAI gets one, from OPENAI_API_KEY."
    )
    concurrency: int = setting(8, "Requests at once, and calls at once to a scorer of your own.", ge=1)
    max_retries: int = setting(4, "Retries after a time-out, a 429 or a server error.", ge=0)
    request_timeout: float = setting(120.0, "The most seconds for one whole reply.", gt=0)
    request_options: dict[str, Any] | None = setting(None, "Fields to add to each request. null removes a field.")
    cache_dir: str | None = setting(None, "A folder in which to share replies among runs. By default there is none.")


@dataclass(frozen=True)
class PluginSettings:
    """Your own code that answers in place of a model."""

    predictor: str | None = setting(None, "What answers in place of a model, as in my_model.py:Predictor.")
    predictor_options: dict[str, Any] | None = setting(None, "Its options, as in '{neighbours: 3}'.")


@dataclass(frozen=True)
class PredictorSettings:
    """All that decides who answers an episode, and how. Runs, audits and searches share this part."""

    model: ModelSettings
    prompt: PromptSettings
    server: EndpointSettings
    plugin: PluginSettings
    seed: int
    batch_size: int
    for_plugin: Values  # what a user's own predictor is given as `settings`

    @classmethod
    def of(cls, values: Values) -> "PredictorSettings":
        """Collect a predictor's settings from flat values."""
        return cls(
            part_of(ModelSettings, values),
            part_of(PromptSettings, values),
            part_of(EndpointSettings, values),
            part_of(PluginSettings, values),
            values["seed"],
            values["per_device_eval_batch_size"],
            values,
        )

    @property
    def is_plugin(self) -> bool:
        """Whether a user's own code answers."""
        return is_plugin_name(self.plugin.predictor)

    @property
    def is_local(self) -> bool:
        """Whether the settings name weights that we load ourselves."""
        return bool(self.model.model_name_or_path) and not (self.server.endpoint or self.is_plugin)

    @property
    def may_be_ours(self) -> bool:
        """Whether we may have trained the model. A served one counts if its name is a folder."""
        name = self.model.model_name_or_path
        return self.is_local or bool(name and Path(name).expanduser().is_dir())

    @property
    def name(self) -> str | None:
        """The predictor's name in the results. A new decoder has no name yet."""
        model, plugin = self.model.model_name_or_path, self.is_plugin and short_name(str(self.plugin.predictor))
        return f"{model} through {plugin}" if model and plugin else plugin or model

    def in_dtype(self, dtype: Dtype | None) -> "PredictorSettings":
        """Return these settings with the type of the weights fixed, if one is given."""
        return replace(self, model=replace(self.model, dtype=dtype)) if dtype else self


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
    tie_word_embeddings: bool = setting(False, "Share the input and output embeddings.")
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
    loss_on_all_tokens: bool = setting(False, "Let the answer loss cover the description and the inputs too.")
    muon_learning_rate: float = setting(0.005, "With `optim: muon`: the rate for the blocks' matrices.", ge=0)
    muon_weight_decay: float = setting(0.5, "With `optim: muon`: their weight decay.", ge=0)
    muon_split_qkv: bool = setting(
        False, "With `optim: muon`: update GPT-2's queries, keys and values as three matrices, and not as one."
    )


@dataclass(frozen=True)
class TrainingSettings:
    """The keys of `TaskDescConfig` that a run reads before it has built that config. It declares them itself."""

    output_dir: str | None
    do_train: bool
    seed: int
    data_seed: int | None
    task_prediction: bool
    loss_on_all_tokens: bool
    optim: str
    max_steps: int
    num_train_epochs: float
    per_device_train_batch_size: int
    gradient_accumulation_steps: int
    eval_strategy: str
    save_total_limit: int | None
    resume_from_checkpoint: str | None
    use_cpu: bool
    bf16: bool
    fp16: bool
    bf16_full_eval: bool
    fp16_full_eval: bool
    tf32: bool | None
    torch_compile: bool
    torch_compile_backend: str | None
    torch_compile_mode: str | None
    push_to_hub: bool
    hub_model_id: str | None

    @property
    def episodes_a_step(self) -> int:
        """The number of episodes that one rank trains on in a step."""
        return self.per_device_train_batch_size * self.gradient_accumulation_steps


@dataclass(frozen=True)
class TableSettings:
    """How your file or dataset is read."""

    input_column: str = setting("input", "Its name, in any case.")
    output_column: str = setting("output", "Its name, in any case.")
    sheet: str | None = setting(None, "xlsx: the sheet, where several have both columns.")
    file_encoding: str | None = setting(None, "Of text files, such as cp1250. By default it is detected.")
    dataset_config: str | None = setting(None, "A Hub dataset's config.")
    dataset_split: str | None = setting(None, "Its split. By default test, else validation, else train.")
    dataset_revision: str | None = setting(None, "Its branch, tag or commit.")


@dataclass(frozen=True)
class _AskingSettings:
    description_role: Literal["user", "system"] = setting(
        "user", "A plain description opens the first user message, or is the system message."
    )
    scoring: str = setting(
        "normalised",
        "exact; normalised, without case, sentence punctuation and wrappers; word_set, in any order too; contains; "
        "json, field by field; number, the final one; regex; rouge_l or chrf, for free text; or your own, as in "
        "scorer.py:score.",
    )
    scoring_options: dict[str, Any] | None = setting(None, _SCORING_OPTIONS)
    seed: int = setting(0, "Decides the queries and the examples.", ge=0)
    per_device_eval_batch_size: int = setting(32, "Prompts at once, for a local model.", ge=1)


@dataclass(frozen=True)
class AuditSettings(_AskingSettings):
    """What an audit asks."""

    shots: list[int] = setting(
        (0, 2, 8), "The numbers of examples to compare at. Under max_loss, or beside a list of messages, 0."
    )
    max_eval_samples: int | None = setting(1000, "Queries, chosen at random. Under max_loss, all rows.", ge=4)
    repeats: int | None = setting(
        None, "How often a query is asked, with other examples. By default up to 5 times, within 1,000 calls.", ge=1
    )
    sequential: bool = setting(False, "Stop asking about a comparison once it is settled, as max_loss does.")
    ablate: bool = setting(False, "Also test each description with one sentence left out at a time.")
    controls: bool = setting(False, "Also test an irrelevant description of the same length.")


@dataclass(frozen=True)
class VerdictSettings:
    """How an audit is judged and reported. These may change for a stored audit."""

    baseline: str | None = setting(None, "The description that the others are compared with. By default, having none.")
    max_loss: float | None = setting(
        None, "Exit with status 1 unless a larger loss against the baseline is ruled out, as in 0.03.", ge=0, lt=1
    )
    min_accuracy: float | None = setting(None, "Exit with status 1 if a description scores less.", ge=0, le=1)
    group_by: list[str] | None = setting(None, "Columns to split the results by. By default those with few values.")
    prices: dict[str, Any] | None = setting(
        None, "For a million tokens, as in '{input: 0.4, output: 1.6}', or such prices under each model's name."
    )


@dataclass(frozen=True)
class SearchSettings(_AskingSettings):
    """What a search asks."""

    shots: int | None = setting(
        None, "The number of examples that you will deploy with. Needed, but 0 beside a list of messages.", ge=0
    )
    max_calls: int | None = setting(None, "A hard limit on the calls to both models, retries included. Needed.")
    sealed_share: float = setting(0.4, "The share of the rows that only the final test sees.", gt=0, lt=1)


@dataclass(frozen=True)
class ProposerSettings:
    """The model that writes descriptions."""

    proposer_model: str | None = setting(None, "The model that writes descriptions. By default the one that answers.")
    proposer_endpoint: str | None = setting(None, "Its URL, or 'local'. By default it is where the other model is.")
    proposer_api_key_env: str | None = setting(
        None, "The variable that holds its key. By default api_key_env, or PROPOSER_API_KEY for a second endpoint."
    )
    proposer_request_options: dict[str, Any] | None = setting(None, "Fields to add to each request to it.")
    proposer_max_tokens: int | None = setting(
        None, "Its longest reply. By default 64 tokens, or 2,048 at an endpoint, and room for your own text.", ge=1
    )


SEARCH_GROUPS = (
    *(SearchSettings, ProposerSettings, TableSettings, ModelSettings),
    *(PromptSettings, EndpointSettings, PluginSettings),
)
AUDIT_GROUPS = (
    *(AuditSettings, VerdictSettings, TableSettings, ModelSettings),
    *(PromptSettings, EndpointSettings, PluginSettings),
)
GROUPS = (
    *(DataSettings, ProbeSettings, ModelSettings, AdapterSettings, DecoderSettings),
    *(ObjectiveSettings, PromptSettings, EndpointSettings, PluginSettings, ReportSettings),
)
