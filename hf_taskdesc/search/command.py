"""Find a better description, and test it once."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, cast, overload

import numpy as np
import yaml

from data_builders.errors import TaskDescError
from data_builders.store.folder import RUN, OutputFolder
from data_builders.store.records import Record, read_json, write_json
from data_builders.support import plugins
from data_builders.support.files import Folder, write_text
from data_builders.support.terminal import notice, say, status
from data_builders.user_files.tables import Source
from data_builders.user_files.templates import Description, Stored, as_stored, has_messages
from hf_taskdesc import user_data
from hf_taskdesc.pages.sections import called, count
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.results.evaluation import Progress, evaluating
from hf_taskdesc.results.predictions import write_predictions
from hf_taskdesc.search import proposals
from hf_taskdesc.search.budget import CALLS, MORE_CALLS, Budget
from hf_taskdesc.search.candidates import baseline_of, check_distinct
from hf_taskdesc.search.options import SearchOptions
from hf_taskdesc.search.plan import Plan, check_budget, entrants_for
from hf_taskdesc.search.proposer import Models, proposer_settings
from hf_taskdesc.search.sealed import ask_sealed, outcome_of
from hf_taskdesc.search.selection import Selector
from hf_taskdesc.search.types import Search, SearchCost, Selection
from hf_taskdesc.settings.identity import stored_defaults
from hf_taskdesc.settings.unused import unused_settings
from hf_taskdesc.store import runs
from hf_taskdesc.store.fingerprints import scorer_fingerprints
from hf_taskdesc.store.journal import JOURNAL
from hf_taskdesc.user_data import Descriptions, NamedText

_SELECTION = "selection.json"  # once it exists the challenger is fixed, and so the sealed queries test no other
_PATIENCE = 8  # failed prompts in a row. Each has spent several calls on retries.

DESCRIPTIONS = "descriptions.yaml"

_MEASURED = 50  # prompts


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
        **settings: The command's other options. `max_calls` is needed, and so is `shots` unless a prompt is a list
            of `messages`. `scoring` and `predictor` also take the function or the class itself.
    """
    earlier_defaults = stored_defaults(output_dir, "search")
    options = SearchOptions.parse(settings, earlier_defaults)
    user_data.check_request("search", options.predictor.prompt, output_dir, dry_run)
    described = user_data.read_descriptions(descriptions, options.table.file_encoding) if descriptions else {}
    check_distinct(described)
    if has_messages(described.values()):
        earlier_defaults = {"shots": 0} | earlier_defaults
        options = SearchOptions.parse(settings, earlier_defaults)
    longest = max((len(str(each)) for each in described.values()), default=0)
    proposing = proposer_settings(options.predictor, options.proposer, longest)
    model, proposer = user_data.required_name(options.predictor), proposing.name if proposing else None
    folder = OutputFolder(Path(output_dir or "").expanduser(), "search")
    stored = None if dry_run else _stored_search(folder)
    max_calls = options.search.max_calls or 0
    if stored and max_calls > (planned := stored["settings"]["max_calls"]):
        # A search keeps the plan that it began with. A higher limit makes up for calls that were lost.
        notice(f"This search goes on with its plan for {planned:,} calls. For a larger one, choose another output_dir.")
        options = SearchOptions.parse(settings | {"max_calls": planned}, earlier_defaults)

    table = user_data.UserData.read(data, described, options.table).without_trained([options.predictor], stored)
    plan = Plan.of(table.task, table.pairs, options.search, options.predictor.prompt.eval_method == "rank")
    plan.check(described)
    check_budget(len(described), plan.selection_calls)
    warnings = table.warnings(plan.open.scorer, has_examples=plan.shots > 0)
    for sentence in [*unused_settings(options.changed, options.rules), *warnings]:
        notice(sentence)
    if not proposer:
        notice("Your own predictor is not asked for proposals, so only edits are tried. Name a proposer_model.")
    if dry_run:
        return preview(plan, described, CheckedPredictor.of(options.predictor), proposer)

    models = Models.of(options.predictor, proposing, stored or {})
    record = {
        **user_data.new_record(options, table, warnings),
        "descriptions": [[name, as_stored(each)] for name, each in described.items()],  # their order matters
        "data_fingerprint": plan.fingerprint,
        **models.record,
        **scorer_fingerprints(plan.open.scorer),
    }
    about = {"model": model, "proposer": proposer, "dataset": table.dataset}
    with plugins.in_use(options.plugins), folder.claimed():
        if stored := _stored_search(folder):
            user_data.check_same(folder, stored, record)
        else:
            for name in (CALLS, RUN):
                (folder.path / name).unlink(missing_ok=True)
            folder.update(**record, **runs.provenance())
        search = _search(folder, plan, described, models, max_calls, options.predictor.server.concurrency, about)
    from hf_taskdesc.search.report import write_search_report

    write_search_report(folder.path)
    if search["difference"] is None:
        raise TaskDescError(
            f"Too few of the sealed queries got replies to compare anything. {' '.join(search['warnings'])}"
        )
    return search


def _stored_search(folder: OutputFolder) -> Record | None:
    """Return the record of the folder's search, or None if the folder is free or its search never got a reply."""
    if (folder.path / DESCRIPTIONS).exists() and not (folder.path / _SELECTION).exists():
        raise TaskDescError(f"A search would overwrite {folder.path / DESCRIPTIONS}. Choose another output_dir.")
    stored = folder.stored()
    return stored if any((folder.path / name).exists() for name in (JOURNAL, _SELECTION)) else None


def _search(
    folder: OutputFolder,
    plan: Plan,
    described: Mapping[str, Description],
    models: Models,
    max_calls: int,
    concurrency: int,
    about: Mapping[str, object],
) -> Search:
    budget = Budget(folder.path, max_calls - plan.test_calls)
    if budget.made.total() > max_calls:
        raise TaskDescError(f"This search has made {budget.made.total():,} calls already. {MORE_CALLS}")
    model = budget.metered(models.answering, "model")
    progress = Progress("Searching", plan.selection_calls + plan.test_calls)
    with evaluating(folder.path, progress, concurrency, patience=_PATIENCE) as evaluation:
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


def write_descriptions(folder: OutputFolder, search: Search) -> None:
    """Write `descriptions.yaml` for an audit, with the description to use first.

    All of the user's descriptions are kept, since their templates decide the inputs.
    """
    challenger, is_confirmed = search["challenger"], search["verdict"] == "helps"
    own: dict[str, NamedText] = {each["name"]: each for each in search["candidates"] if each["origin"] == "yours"}
    name = challenger["name"]
    if name not in own:
        name = "found" if is_confirmed else "unconfirmed"
        while name in own:
            name += " anew"
    texts = {name: challenger} | own if is_confirmed else own | {name: challenger}
    content = {name: _as_written(text) for name, text in texts.items() if text["text"]}  # an audit adds `none` itself
    with folder.writing() as staged:
        write_text(
            staged / DESCRIPTIONS, yaml.safe_dump(content, allow_unicode=True, sort_keys=False, default_style="|")
        )


def _as_written(text: NamedText) -> Stored:
    stored = as_stored(user_data.from_stored(text))
    return stored if isinstance(stored, str) else {key: part for key, part in stored.items() if part}


def preview(
    plan: Plan, described: Mapping[str, Description], model: CheckedPredictor, proposer: str | None
) -> SearchCost:
    """Print the plan and sample prompts. Return the most `calls`, the `test_calls` and the rough prompt `tokens`."""
    baseline = baseline_of(described)
    name, description = baseline.name, baseline.description
    episodes = [plan.open.episode(call, name, description) for call in range(len(plan.open.schedule))[:_MEASURED]]
    say(f"A prompt, for {called(name)} with {count(plan.shots, 'example')}:\n\n{model.preview(episodes[0])}\n")
    if proposer:
        request = proposals.to_induce(plan.open_rows[: proposals.ROWS_TO_INDUCE], 0)
        say(f"A prompt for the proposer, {proposer}:\n\n{request.prompt}\n")
    tokens = round(plan.max_calls * float(np.mean([model.count_tokens(episode) for episode in episodes])))
    say(
        f"Choosing: up to {plan.selection_calls:,} calls on {len(plan.open_rows):,} open rows, for about "
        f"{entrants_for(plan.selection_calls)} candidates.\n"
        f"The test: {plan.test_calls:,} calls on {len(plan.sealed.queries):,} sealed queries, against {called(name)}. "
        f"It is likely to confirm a gain of about {plan.smallest_gain:.2f} or more.\n"
        f"At most {plan.max_calls:,} calls in all, with about {tokens:,} prompt tokens."
    )
    return {"calls": plan.max_calls, "test_calls": plan.test_calls, "tokens": tokens}
