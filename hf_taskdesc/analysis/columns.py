"""The columns of `predictions.parquet` and `results.jsonl`, which `docs/files.md` explains. A family may add more."""

from hf_taskdesc.analysis.problems import PROBLEMS

# predictions.parquet
EPISODE = ("id", "task", "condition", "description", "query", "answers")
PLACE = ("split", "shots", "draw", "probe", "control")
PREDICTION = {  # a column → its field of `Prediction`
    "prediction": "answer",
    "predicted_task": "task",
    **{name: name for name in ("status", "raw", "answer_logprob", "dropped_examples", "cites_example")},
    **{name: name for name in ("prompt_truncated", "ended_at_limit", "stopped_early")},
    **{
        f"usage_{name}": name for name in ("calls", "prompt_tokens", "completion_tokens", "discarded_tokens", "seconds")
    },
}
DERIVED = ("score", "correct", "reason", "repeated_query", "majority")
PREDICTIONS = (*EPISODE, *PLACE, *PREDICTION, *DERIVED)
TYPES = {  # of those that may be null throughout
    **dict.fromkeys(("prediction", "raw", "predicted_task", "reason", "probe", "control"), "string"),
    **dict.fromkeys(("correct", "cites_example"), "boolean"),
    **dict.fromkeys(("score", "answer_logprob", "usage_seconds"), "float64"),
    **dict.fromkeys(("usage_prompt_tokens", "usage_completion_tokens"), "Int64"),
}

# results.jsonl
RUN = (  # these do not come from the predictions
    *("run_id", "model", "dataset", "family", "seed", "data_seed", "task_prediction"),
    *("train_shots", "train_condition", "train_info_nats"),
)
CELL = ("split", "condition", "shots", "probe", "control", "task")
COUNTS = ("n", *PROBLEMS)
MEANS = ("accuracy", "answer_logprob", "majority", "repeated_query", "accuracy_task", "example_analyzing_rate")
SPREAD = ("ci_low", "ci_high", "score_sd")
ABOUT = ("description", "info_nats", "level_rank", "is_last_level", "references", "resampled")
BY_QUERY = ("queries_hash", "scores", "answer_logprobs")
RESULTS = (*RUN, *CELL, *COUNTS, *MEANS, *SPREAD, *ABOUT, *BY_QUERY)
# Every release has written these.
REQUIRED = ("run_id", "model", "dataset", "split", "condition", "shots", "seed", "task_prediction", "n", "accuracy")
NUMBERS = (*PROBLEMS, *MEANS, *SPREAD, "info_nats", "level_rank", "data_seed", "train_shots", "train_info_nats")
