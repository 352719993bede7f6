"""Name the columns of the stored tables, which `docs/files.md` explains. A family may add more."""

from collections.abc import Iterable

# Each of `reply_counts`, with what a report says of it.
PROBLEMS = {
    "n_failed": "requests failed, and are left out. Run the same command again to retry them",
    "n_cut_off": "replies were cut off before they had an answer, and count as not right. To give them more room, set "
    "a higher max_new_tokens or a longer context, and another output_dir",
    "n_at_limit": "replies, right or wrong, reached the token limit. If this model reasons before it answers, set a "
    "higher max_new_tokens",
    "n_refused": "replies were refusals, and count as not right",
    "n_unparsed": "replies were empty or could not be parsed, and count as not right",
    "n_shortened": "prompts lost examples in order to fit",
    "n_truncated": "prompts seem to have been truncated by the server, going by its usage.prompt_tokens. The "
    "description is the first part to go. Give the server a longer context (num_ctx in Ollama) or use fewer "
    "shots, with another output_dir",
}

# predictions.parquet
EPISODE = ("id", "task", "condition", "description", "query", "answers")
PLACE = ("split", "shots", "draw", "probe", "control")
PREDICTION = {  # a column → its field of `Prediction`
    "prediction": "answer",
    "predicted_task": "task",
    **{
        name: name for name in ("status", "raw", "answer_logprob", "answer_tokens", "dropped_examples", "cites_example")
    },
    **{name: name for name in ("prompt_truncated", "ended_at_limit", "stopped_early", "was_withheld")},
    **{
        f"usage_{name}": name for name in ("calls", "prompt_tokens", "completion_tokens", "discarded_tokens", "seconds")
    },
}
DERIVED = ("score", "correct", "reason", "repeated_query", "majority")
LOG_LOSS, KL = "log_loss", "kl_"  # the second is followed by a reference's name
RANKED = ("choices", "choice_logprobs", LOG_LOSS)  # where the predictor has given each choice a probability
# The untuned model's columns → their names beside a fine-tune's.
UNTUNED_PREDICTIONS = {
    key: f"untuned_{key}" for key in ("condition", "prediction", "raw", "score", "usage_prompt_tokens")
}
PREDICTIONS = (*EPISODE, *PLACE, *PREDICTION, *DERIVED, *RANKED, *UNTUNED_PREDICTIONS.values(), "untuned_agreement")
TYPES = {  # of those that may be null throughout
    **dict.fromkeys(("prediction", "raw", "predicted_task", "reason", "probe", "control"), "string"),
    **dict.fromkeys(("correct", "cites_example"), "boolean"),
    **dict.fromkeys(("score", "answer_logprob", "usage_seconds"), "float64"),
    **dict.fromkeys(("answer_tokens", "usage_prompt_tokens", "usage_completion_tokens"), "Int64"),
}

# results.jsonl
ACCURACY, LOGPROB = "accuracy", "answer_logprob"
MEMORISING = "memorising"  # from 0 at the Bayes-optimal learner to 1 at the memoriser. It is derived, and not stored.
RUN = (  # these do not come from the predictions
    *("run_id", "model", "dataset", "family", "scoring", "seed", "data_seed", "task_prediction"),
    *("train_shots", "train_condition", "train_info_nats", "train_dropout", "train_anchor"),
)
ROW_KEY = ("split", "condition", "shots", "probe", "control", "task")
COUNTS = ("n", *PROBLEMS)
MEANS = (
    "accuracy",
    "answer_logprob",
    "answer_tokens",
    "majority",
    "repeated_query",
    "accuracy_task",
    "example_analyzing_rate",
)
SPREAD = ("ci_low", "ci_high", "score_sd")
LOSS = "answer_loss"  # for each token of the answers, so it is no mean over rows
ABOUT = ("description", "info_nats", "level_rank", "is_last_level", "references", "resampled")
BY_QUERY = ("queries_hash", "scores", "answer_logprobs")
# Only a fine-tune on a user's rows has these numbers, and these other values.
OF_A_FINE_TUNE = (
    "untuned_accuracy",
    "agreement",
    "prompt_tokens",
    "untuned_prompt_tokens",
    "listening",
    "untuned_listening",
)
BESIDE_THE_UNTUNED = ("untuned_condition", "untuned_scores", "listening_scores", "untuned_listening_scores")
RESULTS = (*RUN, *ROW_KEY, *COUNTS, *MEANS, LOSS, *SPREAD, *ABOUT, *BY_QUERY, *OF_A_FINE_TUNE, *BESIDE_THE_UNTUNED)
# Every release has written these.
REQUIRED = ("run_id", "model", "dataset", "split", "condition", "shots", "seed", "task_prediction", "n", "accuracy")
NUMBERS = (
    *PROBLEMS,
    *MEANS,
    LOSS,
    *SPREAD,
    "info_nats",
    "level_rank",
    "data_seed",
    "train_shots",
    "train_info_nats",
    "train_dropout",
    "train_anchor",
    *OF_A_FINE_TUNE,
)

# comparisons.jsonl
PLACE_OF_A_COMPARISON = (
    "study",
    "model",
    "dataset",
    "variant",
    "training",
    "task",
    "split",
    "shots",
    "condition",
    "task_prediction",
)
COMPARISONS = (
    *("question", "arm", "baseline", *PLACE_OF_A_COMPARISON, "metric", "n", "seeds", "score", "baseline_score"),
    *("difference", "low", "high", "corrected_for", "verdict"),
)


def is_better_low(metric: str) -> bool:
    """Return whether less of this metric is better, as it is for a loss."""
    if metric == f"{KL}memoriser":  # being near to it is the harm
        return False
    return metric.startswith((KL, "n_", MEMORISING)) or metric.endswith("loss")


def divergences_among(names: Iterable[str]) -> list[str]:
    """Return those of these columns that hold the log-loss, or the KL to a reference."""
    return [name for name in names if (name == LOG_LOSS or name.startswith(KL)) and not name.endswith("_sd")]
