"""Find a better description, and test it once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, cast, overload

from data_builders import plugins
from data_builders.errors import TaskDescError
from data_builders.files import Folder
from data_builders.terminal import notice, status
from data_builders.user_files.tables import Source
from data_builders.user_files.templates import Description
from hf_taskdesc import runs
from hf_taskdesc.analysis.predictions import write_predictions
from hf_taskdesc.analysis.search.types import Search, SearchCost, Selection
from hf_taskdesc.config.identity import identity_of, without_secrets
from hf_taskdesc.config.recipe import named_plugins
from hf_taskdesc.config.settings import SEARCH_GROUPS, SearchSettings
from hf_taskdesc.config.unused import unused_settings
from hf_taskdesc.config.validation import check_predictor, group_of, values_for
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.scoring.prediction import SCORING_VERSION
from hf_taskdesc.studies import inputs, user_data
from hf_taskdesc.studies.evaluate import Progress, evaluating
from hf_taskdesc.studies.search import folder as search_folder
from hf_taskdesc.studies.search.budget import MORE_CALLS, Budget
from hf_taskdesc.studies.search.candidates import baseline_of, check_distinct
from hf_taskdesc.studies.search.generations import check_room
from hf_taskdesc.studies.search.models import Models, names_of
from hf_taskdesc.studies.search.plan import Plan
from hf_taskdesc.studies.search.preview import preview
from hf_taskdesc.studies.search.sealed import ask_sealed, outcome_of
from hf_taskdesc.studies.search.selection import Selector
from hf_taskdesc.studies.user_data import Descriptions

_PATIENCE = 8  # failed prompts in a row. Each has spent several calls on retries.


@overload
def run_search(
    data: Source, descriptions: Descriptions | None = None, *, dry_run: Literal[False] = False, **settings: Any
) -> Search: ...
@overload
def run_search(
    data: Source, descriptions: Descriptions | None = None, *, dry_run: Literal[True], **settings: Any
) -> SearchCost: ...
@overload
def run_search(
    data: Source, descriptions: Descriptions | None = None, *, dry_run: bool, **settings: Any
) -> SearchCost | Search: ...
def run_search(
    data: Source,
    descriptions: Descriptions | None = None,
    *,
    output_dir: Folder | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> SearchCost | Search:
    """Look for a better description and test it, as `taskdesc search` does. Returns the content of `search.json`.

    Args:
        data: A file of pairs, a dataset's Hub id or folder, a DataFrame, a `Dataset` or a list of records.
        descriptions: What you use now, as for `run_audit`. The first is the one to beat. Without any, that is none.
        output_dir: Where the files go.
        dry_run: Ask and write nothing, and return the most `calls`, the `test_calls` and the `tokens`.
        **settings: The command's other options. `shots` and `max_calls` are needed. `scoring` and `predictor` also
            take the function or the class itself.
    """
    values = values_for(SEARCH_GROUPS, settings)
    check_predictor(values)
    user_data.check_request("search", values, output_dir, dry_run)
    described = user_data.read_descriptions(descriptions, values) if descriptions else {}
    check_distinct(described)
    model, proposer = names_of(values)
    folder = Path(output_dir or "").expanduser()
    stored = None if dry_run else search_folder.stored_record(folder)
    max_calls, values["max_calls"] = values["max_calls"], search_folder.planned_calls(stored, values["max_calls"])
    table = user_data.Table.read(data, described, values)
    plan = Plan.of(table.task, table.pairs, group_of(SearchSettings, values), values["eval_method"] == "rank")
    plan.check(described)
    check_room(len(described), plan.selection_calls)

    changed = identity_of(values, values_for(SEARCH_GROUPS, {}))
    warnings = table.warnings(plan.open.scorer, has_examples=plan.shots > 0)
    for sentence in [*unused_settings(changed, values), *warnings]:
        notice(sentence)
    if not proposer:
        notice("Your own predictor is not asked for proposals, so only edits are tried. Name a proposer_model.")
    if dry_run:
        return preview(plan, described, CheckedPredictor.of(values), proposer)

    models = Models.of(values, described, stored)
    texts = [[name, text] for name, text in user_data.as_stored(described).items()]  # their order matters
    record = {
        "kind": "search",
        "settings": without_secrets(values),
        "identity": changed | {"descriptions": texts, "the data": plan.fingerprint},
        **models.record,
        **inputs.of_scorer(plan.open.scorer),
        "scoring_version": SCORING_VERSION,
        "warnings": warnings,
    }
    about = {"model": model, "proposer": proposer, "dataset": table.dataset}
    with plugins.in_use(named_plugins(values)), runs.claimed(folder):
        search_folder.begin(folder, record)
        return _search(folder, plan, described, models, max_calls, about)


def _search(
    folder: Path,
    plan: Plan,
    described: Mapping[str, Description],
    models: Models,
    max_calls: int,
    about: Mapping[str, object],
) -> Search:
    from hf_taskdesc.reporting.search import write_search_report

    budget = Budget(folder, max_calls - plan.test_calls)
    if budget.made.total() > max_calls:
        raise TaskDescError(f"This search has made {budget.made.total():,} calls already. {MORE_CALLS}")
    model = budget.metered(models.answering, "model")
    progress = Progress("Searching", plan.selection_calls + plan.test_calls)
    with evaluating(folder, progress, patience=_PATIENCE) as evaluation:
        if not (folder / search_folder.SELECTION).exists():
            proposer = models.proposing and budget.metered(models.proposing, "proposer")
            selector = Selector(plan, described, model, proposer, evaluation)
            runs.write_json(folder / search_folder.SELECTION, selector.select())
        selection = cast(Selection, runs.read_json(folder / search_folder.SELECTION))
        challenger, baseline = selection["challenger"], baseline_of(described).as_text()

        status(
            f"Testing {challenger['name']} against {baseline['name']}, on {len(plan.sealed.queries)} sealed queries."
        )
        budget.limit = max_calls
        evaluation.expect(plan.test_calls)
        predictions = ask_sealed(plan.sealed, challenger, baseline, model, evaluation)

    write_predictions(folder / runs.PREDICTIONS, predictions)
    outcome = outcome_of(predictions, challenger, baseline, plan.test_calls)
    calls = {"calls": budget.made.total(), "proposer_calls": budget.made["proposer"], "max_calls": max_calls}
    design = {"shots": plan.shots, "seed": plan.settings.seed, "scoring": plan.settings.scoring}
    design |= {"open_queries": len(plan.open_rows), "sealed_queries": len(plan.sealed_rows)}
    runs.write_json(folder / runs.SEARCH, {**outcome, **calls, **about, **design, "baseline": baseline, **selection})
    if evaluation.has_asked:  # by now, the hardware in use is known
        runs.write_json(folder / runs.RUN, runs.read_json(folder / runs.RUN) | runs.provenance())
    search = cast(Search, runs.read_json(folder / runs.SEARCH))
    search_folder.write_descriptions(folder, search)
    write_search_report(folder)
    if search["difference"] is None:
        raise TaskDescError(
            f"Too few of the sealed queries got replies to compare anything. {' '.join(search['warnings'])}"
        )
    return search
