"""List the built-in families, scorers and predictors, and their recipe keys. Each is imported only when it is used."""

FAMILIES = {
    "synthetic": "hf_taskdesc.synthetic.family:Synthetic",
    "cofe": "hf_taskdesc.text_tasks:Cofe",
    "spelling": "hf_taskdesc.text_tasks:Spelling",
    "instructions": "data_builders.families.instructions.family:Instructions",
    "urns": "hf_taskdesc.urns:Urns",
}
SYNTHETIC_KEYS = (
    *("p", "split_by", "train_share", "distinct_inputs"),
    *("repeats_in_training", "input_skew", "input_skew_until", "arbitrary_labels"),
)
# These families' options are recipe keys of their own: an option → its key. Others take `task_options`.
FAMILY_KEYS = {
    "synthetic": {key: key for key in (*SYNTHETIC_KEYS, "max_steps")},  # the skew ends at a share of the steps
    "cofe": {"source": "source", "variant": "cofe_variant"},
    "spelling": {"source": "source"},
    "instructions": {key: key for key in ("source", "test_share", "test_tasks")},
}
# The keys that decide, with the data seed, which of a family's tasks are for training.
SPLIT_KEYS = {"synthetic": ("p", "split_by", "train_share"), "instructions": ("test_share", "test_tasks")}
SCORERS = {
    **{name: f"hf_taskdesc.scoring.scorers:{name}" for name in ("exact", "normalised", "word_set", "contains")},
    "json": "hf_taskdesc.scoring.json_fields:score",
    "number": "hf_taskdesc.scoring.final_number:FinalNumber",
    "regex": "hf_taskdesc.scoring.patterns:Pattern",
    "rouge_l": "hf_taskdesc.scoring.overlap:rouge_l",
    "chrf": "hf_taskdesc.scoring.overlap:chrf",
    "tool_call": "hf_taskdesc.scoring.tool_calls:score",
}
PREDICTORS = {
    "local": "hf_taskdesc.predictors.local_model:LocalModel",
    "endpoint": "hf_taskdesc.predictors.endpoint:EndpointPredictor",
}
# The keys whose values may name a user's own code.
PLUGIN_KEYS = {"task_family": FAMILIES, "scoring": SCORERS, "predictor": PREDICTORS}
# A key of `tokenizer_config.json`, which is saved with models and adapters alike: the encoding that was trained on.
MARK = "taskdesc_encoding"
