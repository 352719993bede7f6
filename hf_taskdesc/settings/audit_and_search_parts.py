"""Declare the settings of an audit, a search and a prediction, which all ask about the rows of a user's file."""

from dataclasses import dataclass
from typing import Any, Literal

from hf_taskdesc.settings.declaring import PREFIX_HELP, ROLE_HELP, SCORING_OPTIONS_HELP, setting
from hf_taskdesc.settings.predictor_parts import EndpointSettings, ModelSettings, PluginSettings, PromptSettings


@dataclass(frozen=True)
class InputSettings:
    """How your inputs are read."""

    input_column: str = setting("input", "Its name, in any case.")
    sheet: str | None = setting(None, "xlsx: the sheet, where several have the columns.")
    file_encoding: str | None = setting(None, "Of text files, such as cp1250. By default it is detected.")
    input_prefix: str | None = setting(None, PREFIX_HELP)
    dataset_config: str | None = setting(None, "A Hub dataset's config.")
    dataset_split: str | None = setting(None, "Its split. By default test, else validation, else train.")
    dataset_revision: str | None = setting(None, "Its branch, tag or commit.")


@dataclass(frozen=True)
class TableSettings(InputSettings):
    """How your file or dataset is read."""

    output_column: str = setting("output", "Its name, in any case.")


@dataclass(frozen=True)
class PredictSettings:
    """How the model is asked."""

    description_role: Literal["auto", "user", "system"] = setting("auto", ROLE_HELP)
    per_device_eval_batch_size: int = setting(32, "Prompts at once, for a local model.", ge=1)


@dataclass(frozen=True)
class _AskingSettings(PredictSettings):
    scoring: str = setting(
        "normalised",
        "exact; normalised, without case, sentence punctuation and wrappers; word_set, in any order too; contains; "
        "json, field by field; number, the final one; regex; rouge_l or chrf, for free text; or your own, as in "
        "scorer.py:score.",
    )
    scoring_options: dict[str, Any] | None = setting(None, SCORING_OPTIONS_HELP)
    seed: int = setting(0, "Decides the queries and the examples.", ge=0)


@dataclass(frozen=True)
class AuditSettings(_AskingSettings):
    """What an audit asks."""

    shots: list[int] = setting(
        (0, 2, 8), "The numbers of examples to compare at. Under max_loss, or with several turns, 0."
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


PREDICT_GROUPS = (PredictSettings, InputSettings, ModelSettings, PromptSettings, EndpointSettings, PluginSettings)
SEARCH_GROUPS = (
    *(SearchSettings, ProposerSettings, TableSettings, ModelSettings),
    *(PromptSettings, EndpointSettings, PluginSettings),
)
AUDIT_GROUPS = (
    *(AuditSettings, VerdictSettings, TableSettings, ModelSettings),
    *(PromptSettings, EndpointSettings, PluginSettings),
)
