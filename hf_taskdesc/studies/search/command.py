"""Find a better description, and test it once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, cast, overload

from data_builders import plugins
from data_builders.errors import TaskDescError
from data_builders.files import Folder
from data_builders.store.folder import RUN, OutputFolder
from data_builders.store.records import Record, read_json, write_json
from data_builders.terminal import notice, status
from data_builders.user_files.tables import Source
from data_builders.user_files.templates import Description
from hf_taskdesc import runs
from hf_taskdesc.analysis.predictions import write_predictions
from hf_taskdesc.analysis.search.types import Search, SearchCost, Selection
from hf_taskdesc.config.identity import changed_from, stored_defaults
from hf_taskdesc.config.recipe import named_plugins
from hf_taskdesc.config.settings import SEARCH_GROUPS, SearchSettings
from hf_taskdesc.config.unused import unused_settings
from hf_taskdesc.config.validation import check_predictor, group_of, values_for
from hf_taskdesc.predictors.choose import CheckedPredictor
from hf_taskdesc.studies import inputs, user_data
from hf_taskdesc.studies.evaluate import Progress, evaluating
from hf_taskdesc.studies.journal import JOURNAL
from hf_taskdesc.studies.search.budget import CALLS, MORE_CALLS, Budget
from hf_taskdesc.studies.search.candidates import baseline_of, check_distinct
from hf_taskdesc.studies.search.export import DESCRIPTIONS, write_descriptions
from hf_taskdesc.studies.search.generations import check_room
from hf_taskdesc.studies.search.models import Models, names_of
from hf_taskdesc.studies.search.plan import Plan
from hf_taskdesc.studies.search.preview import preview
from hf_taskdesc.studies.search.sealed import ask_sealed, outcome_of
from hf_taskdesc.studies.search.selection import Selector
from hf_taskdesc.studies.user_data import Descriptions

_SELECTION = "selection.json"  # once it exists the challenger is fixed, and so the sealed queries test no other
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
    earlier_defaults = stored_defaults(output_dir, "search")
    values, defaults = (values_for(SEARCH_GROUPS, given, earlier_defaults) for given in (settings, {}))
    check_predictor(values)
    user_data.check_request("search", values, output_dir, dry_run)
    described = user_data.read_descriptions(descriptions, values) if descriptions else {}
    check_distinct(described)
    model, proposer = names_of(values)
    folder = OutputFolder(Path(output_dir or "").expanduser(), "search")
    stored = None if dry_run else _stored_search(folder)
    max_calls, values["max_calls"] = values["max_calls"], _planned_calls(stored, values["max_calls"])
    table = user_data.Table.read(data, described, values).without_trained([values], stored)
    plan = Plan.of(table.task, table.pairs, group_of(SearchSettings, values), values["eval_method"] == "rank")
    plan.check(described)
    check_room(len(described), plan.selection_calls)

    warnings = table.warnings(plan.open.scorer, has_examples=plan.shots > 0)
    for sentence in [*unused_settings(changed_from(defaults, values), values), *warnings]:
        notice(sentence)
    if not proposer:
        notice("Your own predictor is not asked for proposals, so only edits are tried. Name a proposer_model.")
    if dry_run:
        return preview(plan, described, CheckedPredictor.of(values), proposer)

    models = Models.of(values, described, stored)
    record = {
        **user_data.new_record(values, defaults, table, warnings),
        "descriptions": [[name, user_data.as_stored(each)] for name, each in described.items()],  # their order matters
        "data_fingerprint": plan.fingerprint,
        **models.record,
        **inputs.of_scorer(plan.open.scorer),
    }
    about = {"model": model, "proposer": proposer, "dataset": table.dataset}
    with plugins.in_use(named_plugins(values)), folder.claimed():
        if stored := _stored_search(folder):
            user_data.check_same(folder, stored, record)
        else:
            for name in (CALLS, RUN):
                (folder.path / name).unlink(missing_ok=True)
            folder.update(**record, **runs.provenance())
        search = _search(folder, plan, described, models, max_calls, about)
    from hf_taskdesc.reporting.search import write_search_report

    write_search_report(folder.path)
    if search["difference"] is None:
        raise TaskDescError(
            f"Too few of the sealed queries got replies to compare anything. {' '.join(search['warnings'])}"
        )
    return search


def _stored_search(folder: OutputFolder) -> Record | None:
    """Its record. None if the folder is free, or its search never got a reply."""
    if (folder.path / DESCRIPTIONS).exists() and not (folder.path / _SELECTION).exists():
        raise TaskDescError(f"A search would overwrite {folder.path / DESCRIPTIONS}. Choose another output_dir.")
    stored = folder.stored()
    return stored if any((folder.path / name).exists() for name in (JOURNAL, _SELECTION)) else None


def _planned_calls(stored: Record | None, max_calls: int | None) -> int | None:
    """A search keeps the plan that it began with. A higher limit makes up for calls that were lost."""
    if not (stored and max_calls and max_calls > (planned := stored["settings"]["max_calls"])):
        return max_calls
    notice(f"This search goes on with its plan for {planned:,} calls. For a larger one, choose another output_dir.")
    return planned


def _search(
    folder: OutputFolder,
    plan: Plan,
    described: Mapping[str, Description],
    models: Models,
    max_calls: int,
    about: Mapping[str, object],
) -> Search:
    budget = Budget(folder.path, max_calls - plan.test_calls)
    if budget.made.total() > max_calls:
        raise TaskDescError(f"This search has made {budget.made.total():,} calls already. {MORE_CALLS}")
    model = budget.metered(models.answering, "model")
    progress = Progress("Searching", plan.selection_calls + plan.test_calls)
    with evaluating(folder.path, progress, patience=_PATIENCE) as evaluation:
        if not (folder.path / _SELECTION).exists():
            proposer = models.proposing and budget.metered(models.proposing, "proposer")
            selector = Selector(plan, described, model, proposer, evaluation)
            write_json(folder.path / _SELECTION, selector.select())
        selection = cast(Selection, read_json(folder.path / _SELECTION))
        challenger, baseline = selection["challenger"], baseline_of(described).as_text()

        status(
            f"Testing {challenger['name']} against {baseline['name']}, on {len(plan.sealed.queries)} sealed queries."
        )
        budget.limit = max_calls
        evaluation.expect(plan.test_calls)
        predictions = ask_sealed(plan.sealed, challenger, baseline, model, evaluation)

    write_predictions(folder.path / runs.PREDICTIONS, predictions)
    outcome = outcome_of(predictions, challenger, baseline, plan.test_calls)
    calls = {"calls": budget.made.total(), "proposer_calls": budget.made["proposer"], "max_calls": max_calls}
    design = {"shots": plan.shots, "seed": plan.settings.seed, "scoring": plan.settings.scoring}
    design |= {"open_queries": len(plan.open_rows), "sealed_queries": len(plan.sealed_rows)}
    write_json(folder.path / runs.SEARCH, {**outcome, **calls, **about, **design, "baseline": baseline, **selection})
    if evaluation.has_asked:  # by now, the hardware in use is known
        folder.update(**runs.provenance())
    search = cast(Search, read_json(folder.path / runs.SEARCH))
    write_descriptions(folder, search)
    return search
