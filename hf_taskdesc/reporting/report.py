"""An output folder's result files → `report.html` and `figures/`."""

from pathlib import Path

import matplotlib
import pandas as pd

from data_builders.errors import TaskDescError
from data_builders.terminal import say
from hf_taskdesc import runs
from hf_taskdesc.evaluation.failures import PROBLEMS, count_warnings
from hf_taskdesc.reporting.attention import attention_section
from hf_taskdesc.reporting.audit import write_audit_report
from hf_taskdesc.reporting.page import Section, Table, count, provenance, stored_warnings, write_page
from hf_taskdesc.reporting.plots import STYLE
from hf_taskdesc.reporting.synthetic import synthetic_section
from hf_taskdesc.reporting.text import text_sections
from hf_taskdesc.reporting.theory import bounds_section
from hf_taskdesc.reporting.variants import variants_section

_REQUIRED = ("run_id", "model", "dataset", "split", "condition", "shots", "seed", "task_prediction", "n", "accuracy")
_OPTIONAL = (
    *(
        "ci_low",
        "ci_high",
        "info_nats",
        "true_info_nats",
        "train_shots",
        "train_info_nats",
        "chance",
        "bayes",
        "memoriser",
    ),
    *(f"{key}_{part}" for key in ("n", "accuracy", "memoriser") for part in ("leaked", "clean")),
    *("accuracy_a", "accuracy_b", "data_seed", *PROBLEMS),
    *("accuracy_plus", "accuracy_minus", "accuracy_divide"),
    *("accuracy_task", "example_analyzing_rate", "majority"),
)


def draw_report(folder: Path) -> Path:
    """Print the findings of a run, a sweep or an audit, and return the path of its page."""
    if (folder / runs.AUDIT).exists():
        return write_audit_report(folder)
    cells = list(runs.read_json(folder / runs.SWEEP)["cells"].values()) if (folder / runs.SWEEP).exists() else []
    if not (folder / runs.RESULTS).exists():
        raise TaskDescError(f"{folder} has no {runs.RESULTS}. Give the output_dir of a run or a sweep that has ended.")
    everything = _read_results(folder / runs.RESULTS)
    results = everything[everything["probe"].isna()]
    curves, attention = (
        pd.DataFrame(runs.read_rows(folder / name) if (folder / name).exists() else [])
        for name in (runs.CURVES, runs.ATTENTION)
    )

    warnings, unfinished = [], [cell for cell in cells if cell["status"] != "finished"]
    for status, verb in (("failed", "failed"), ("pending", "did not finish")):
        if number := sum(cell["status"] == status for cell in cells):
            warnings.append(f"{number} of {count(len(cells), 'cell')} {verb}. No figure or average includes them.")

    counts = everything[list(PROBLEMS)].sum().drop("n_unparsed")  # each section speaks of those
    warnings += count_warnings(counts.to_dict(), int(everything[["n", "n_failed", "n_cut_off"]].sum().sum()))
    folders = [folder, *(folder / cell["folder"] for cell in cells)]
    warnings += stored_warnings(folders)
    if "n_shortened" in curves:
        warnings.append(f"{count(int(curves['n_shortened'].sum()), 'training prompt')} lost examples in order to fit.")

    with matplotlib.rc_context(STYLE):
        found, probed = [variants_section(everything)], everything[everything["probe"].notna()]
        for title, rows in _comparable(results):
            synthetic = rows["chance"].notna().any()
            found += [synthetic_section(title, rows, curves, probed)] if synthetic else text_sections(title, rows)
            found.append(attention_section(title, rows, attention))
        if len(attention):
            found += [bounds_section(round(1 / chance) + 1) for chance in results["chance"].dropna().unique()]
        sections = [section for section in found if section]
        if unfinished:
            listed = pd.DataFrame(unfinished).fillna("").rename(columns=str.capitalize)
            sections.append(Section("Cells without results", tables=[Table("Run the sweep again to retry", listed)]))
        footer = provenance(folders)
        path = write_page(folder, "Does a task description help or hurt?", warnings, sections, footer)

    for section in sections:
        if section.sentences:
            say("\n".join([f"\n{section.title}", *(f"- {sentence}" for sentence in section.sentences)]))
    say("\n".join(["", *warnings, f"Report: {path}"]))
    return path


def _read_results(path: Path) -> pd.DataFrame:
    results = pd.DataFrame(runs.read_rows(path) or {key: [] for key in _REQUIRED})
    if missing := [key for key in _REQUIRED if key not in results]:
        raise TaskDescError(f"{path} lacks {', '.join(missing)}.")
    numbers = results.reindex(columns=[*_OPTIONAL, "accuracy"]).astype(float)
    numbers["data_seed"] = numbers["data_seed"].fillna(results["seed"])
    return results.assign(**numbers, variant=results.get("variant", ""), probe=results.get("probe"))


def _comparable(results: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    """The groups of rows within which only the level, the shots, task prediction and the seed differ."""
    groups = []
    # Runs that differ only in `shots` may score the same model on the same prompts, which is no further evidence.
    cell = ["model", "dataset", "variant", "split", "condition", "task", "shots", "train_shots", "seed"]
    same = [key for key in (*cell, "task_prediction", "n", "accuracy") if key in results]
    scored = results.dropna(subset="accuracy").drop_duplicates(same)
    for (model, dataset, variant), rows in scored.groupby(["model", "dataset", "variant"], sort=False):
        title = f"{model} on {dataset}" + f" ({variant})" * bool(variant)
        if rows["train_shots"].nunique() > 1 and (rows["train_shots"] != rows["shots"]).any():
            groups += [
                (f"{title}, trained with {shots:g} examples", part) for shots, part in rows.groupby("train_shots")
            ]
        else:
            groups.append((title, rows))
    return groups
