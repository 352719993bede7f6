"""Give the paper's two text families what they need from this package: an encoding, and the paper's figure names."""

from data_builders.families import cofe, spelling


class Cofe(cofe.Cofe):
    """CoFE's 12 tasks: four for training, and eight unseen ones."""

    encodings = ("hf_taskdesc.prompts.cofe_ids:CofeEncoding",)
    paper_names = {"accuracy_by_description": "Figure 5B"}  # noqa: RUF012


class Spelling(spelling.Spelling):
    """Four spelling tasks. `test` has new queries of the training tasks."""

    paper_names = {"descriptions": "Table 1", "accuracy_by_task": "Table 2"}  # noqa: RUF012
