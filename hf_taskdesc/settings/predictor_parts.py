"""Declare the settings that decide who answers an episode, and how. All commands share them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from data_builders.support.plugins import is_plugin_name, short_name
from hf_taskdesc.settings.declaring import Values, part_of, setting

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
LOCAL = "local"  # in place of an endpoint's URL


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
    chat_template_path: str | None = setting(
        None, "A Jinja file with a chat template, in place of the model's own. It is saved with a tuned model."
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
            values.get("seed", 0),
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
