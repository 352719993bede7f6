"""Report on a user's own data: does it matter whether the instruction is there, in training and at test?"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from data_builders.family import WRONG
from data_builders.messages import TOOL_CALL
from data_builders.own_data import CALLS, FULL
from data_builders.user_files.descriptions import BASELINE
from hf_taskdesc.pages.sections import Section, Table, count, cut_short, filled_columns, mean_and_spread
from hf_taskdesc.run.report.curves import training_charts
from hf_taskdesc.run.report.findings import compare
from hf_taskdesc.run.report.rows import at_most_shots, variant_changes
from hf_taskdesc.settings.families import OTHER_LEVEL
from hf_taskdesc.statistics.intervals import Comparison
from hf_taskdesc.store import runs
from hf_taskdesc.store.columns import LOSS

_UNTUNED, _WITH, _WITHOUT = "Not trained", "With the instruction", "Without the instruction"
_TUNED = "Trained"  # on data that has no instruction
_TESTS = {FULL: "The instruction", BASELINE: "No instruction", WRONG: "A wrong one"}
_ARM_KEYS = ("do_train", "description_dropout")
_MOST_CHANGES = 10  # queries, for each arm and test


@dataclass(frozen=True)
class _Arm:
    """One way of training: its rows of results, for every seed and at every level that it was tested at."""

    name: str
    rows: pd.DataFrame

    def at(self, level: str) -> pd.DataFrame:
        return self.rows[self.rows["condition"] == level]

    @property
    def as_trained(self) -> pd.DataFrame:
        """The rows at the level that it was trained at or, if it was not tested there, all of them."""
        rows = self.at(BASELINE if self.name == _WITHOUT else FULL)
        return rows if len(rows) else self.rows

    @property
    def others(self) -> list[str]:
        """The levels beside `full`: none, the rewordings, and last the wrong one."""
        levels = self.rows.sort_values("level_rank")["condition"].unique()
        return sorted((level for level in levels if level != FULL), key=lambda level: level == WRONG)

    def change_at(self, level: str) -> Comparison | None:
        """Compare a level with the instruction itself, corrected for the number of such levels."""
        return compare(self.at(level), self.at(FULL), len(self.others)) if level in self.others else None


def own_data_sections(results: pd.DataFrame, curves: pd.DataFrame, folders: Mapping[str, Path]) -> list[Section]:
    """Return each model's sections: its answer with the train × test table, the changed queries, and the losses.

    `folders` has each run's own, by its id.
    """
    rows = results[results["probe"].isna() | (results["probe"] == OTHER_LEVEL)]
    rest = [
        ", ".join(part for part in variant_changes(each, "") if not part.startswith(_ARM_KEYS))
        for each in rows["variant"]
    ]
    groups = list(rows.assign(variant=rest).groupby(["model", "dataset", "variant"], sort=False))
    sections = []
    for (model, dataset, variant), whole in groups:
        title = f"{model} on {dataset}" + (f" ({variant})" if variant else "")
        named, whole = f"{title}." if len(groups) > 1 else "", at_most_shots(whole)
        kinds = [part for _, part in whole.groupby(whole["task"] != CALLS)]  # tool calls come first
        for part in kinds:
            is_calls, arms = (part["task"] == CALLS).all(), _arms(part)
            answer = _right_calls(arms) if is_calls else _answer(arms)
            kind = "" if len(kinds) == 1 else CALLS if is_calls else "replies in words"
            opening = [named, "Replies in words." * (len(kinds) > 1 and not is_calls), *answer]
            further = _further_findings(arms) if _has_learned(arms) else ()
            one_arm = training_charts(part, curves) if len(arms) == 1 and part is kinds[-1] else []
            sections += [
                Section(
                    _of(kind, title),
                    [*further, _method(part)],
                    tables=_scores(arms),
                    answer=" ".join(filter(None, opening)),
                ),
                Section(_of(kind, "Queries that changed"), tables=list(_changed_queries(arms, folders))),
                Section(_of(kind, "Held-out loss"), list(_loss_sentence(arms)), one_arm, _losses(arms)),
            ]
    return [section for section in sections if section.tables]


def _of(kind: str, title: str) -> str:
    return f"{title}: {kind}" if kind else title


def _right_calls(arms: Mapping[str, _Arm]) -> Iterator[str]:
    """Count the right calls of each way of training, asked as it was trained."""
    for arm in arms.values():
        rows = arm.as_trained
        right, calls = (rows["accuracy"] * rows["n"]).mean(), count(rows["n"].max(), "held-out tool call")
        yield f"{_subject(arm)} gets {right:,.{int(len(rows) > 1)}f} of {calls} right, by name and arguments."


def _subject(arm: _Arm) -> str:
    plain = {_UNTUNED: "The untuned model", _TUNED: "The tuned model"}
    return plain.get(arm.name, f"Trained {_in_a_sentence(arm.name)}, the model")


def _arms(rows: pd.DataFrame) -> dict[str, _Arm]:
    """Group the rows by how their model was trained, from most instruction to least, after the untuned model."""

    has_no_instruction = (rows["is_last_level"].eq(True) & (rows["condition"] == BASELINE)).any()

    def name(level: object, dropout: float) -> str:
        if level == BASELINE and has_no_instruction:
            return _TUNED
        if level == BASELINE or dropout == 1:
            return _WITHOUT
        said = _WITH if level == FULL else f"With '{level}'"
        if not isinstance(level, str):
            said = "Elsewhere, or on a mix of levels"
        return f"{said}, left out of {dropout:.0%} of the rows" if dropout else said

    rows = rows.sort_values("train_dropout", na_position="first", kind="stable")
    trained = zip(rows["train_shots"].notna(), rows["train_condition"], rows["train_dropout"].fillna(0), strict=True)
    names = [name(level, dropout) if is_trained else _UNTUNED for is_trained, level, dropout in trained]
    # Runs that differ only in their own level may score one untuned model twice.
    rows = rows.assign(arm=names).drop_duplicates(["arm", "condition", "seed"])
    return {arm: _Arm(arm, part) for arm, part in rows.groupby("arm", sort=False)}


def _answer(arms: Mapping[str, _Arm]) -> Iterator[str]:
    """Answer the two questions as far as these arms can. Otherwise give the score."""
    main = arms.get(_WITH) or list(arms.values())[-1]
    subject = _subject(main)
    if not _has_learned(arms):
        best, guess = main.rows.groupby("condition")["accuracy"].mean().max(), main.rows["majority"].mean()
        yield f"{subject} scores {best:.2f} at best, and always giving the commonest answer scores {guess:.2f}."
        if main.rows["condition"].nunique() > 1:
            yield "So these scores cannot show whether the instruction matters, although the held-out loss may."
        return
    if _WITH in arms and _WITHOUT in arms and (gain := compare(main.at(FULL), arms[_WITHOUT].at(BASELINE))):
        advice = {
            "helps": "Keep the instruction in your data",
            "hurts": "Leave the instruction out of your data",
            "inconclusive": "Whether your data carries the instruction makes no clear difference",
        }[gain.verdict]
        scores = f"a model that always has it scores {gain.first:.2f}, and one that never does {gain.second:.2f}"
        yield f"{advice}: {scores}."
    if missing := main.change_at(BASELINE):
        yield f"{subject} {_reliance(missing)}"
    elif not (_WITH in arms and _WITHOUT in arms):
        level = FULL if len(main.at(FULL)) else main.others[0]
        yield f"{subject} scores {main.at(level)['accuracy'].mean():.2f} on the held-out rows."
    reworded = {level: found for level in main.others if level not in _TESTS and (found := main.change_at(level))}
    if hurting := [
        f"{found.first:.2f} with '{level}'" for level, found in reworded.items() if found.verdict == "hurts"
    ]:
        yield f"Rewording it lowers the score to {' and '.join(hurting)}."
    elif reworded:
        worst = min(each.first for each in reworded.values())
        yield f"No rewording clearly lowers its score. The worst gives {worst:.2f}."


def _has_learned(arms: Mapping[str, _Arm]) -> bool:
    """Return whether any trained model beats the commonest answer, if there is any."""
    trained = [
        arm.rows.groupby("condition")[["accuracy", "majority"]].mean() for arm in arms.values() if arm.name != _UNTUNED
    ]
    return not trained or any((means["accuracy"] > means["majority"]).any() for means in trained)


def _reliance(missing: Comparison) -> str:
    scores = f"it scores {missing.second:.2f} with it and {missing.first:.2f} without"
    if missing.verdict == "hurts":
        return f"depends on the instruction: {scores}."
    if missing.verdict == "helps":
        return f"does better when the instruction is missing: {scores}."
    most = -missing.difference.low
    return f"does not clearly depend on the instruction: {scores}, and a fall of up to {most:.2f} is possible."


def _further_findings(arms: Mapping[str, _Arm]) -> Iterator[str]:
    """Say what training gained, what dropout changed, and whether the model heeds a wrong instruction."""
    if not (main := arms.get(_WITH)):
        return
    if _UNTUNED in arms:
        before, after = (arm.at(FULL)["accuracy"].mean() for arm in (arms[_UNTUNED], main))
        yield f"With the instruction, the model scores {before:.2f} before training and {after:.2f} after it."
    for arm in (arm for arm in arms.values() if arm.name.startswith(f"{_WITH},")):
        found = {
            test: compare(arm.at(level), main.at(level), 2) for level, test in ((FULL, "with"), (BASELINE, "without"))
        }
        changes = [f"{test} it is {_change(each)}" for test, each in found.items() if each]
        if changes:
            how_often = arm.name.removeprefix(f"{_WITH}, ")
            yield f"When the instruction is {how_often} in training, the score {', and '.join(changes)}."
    if wrong := main.change_at(WRONG):
        yield f"Trained with the instruction and tested with a wrong one, the score is {_change(wrong)}."


def _change(found: Comparison) -> str:
    effect = {"helps": "higher", "hurts": "lower", "inconclusive": "not clearly different"}[found.verdict]
    return f"{effect} ({found.first:.2f} against {found.second:.2f})"


def _method(rows: pd.DataFrame) -> str:
    seeds = rows["seed"].nunique()
    scope = "This is one seed, and another may differ" if seeds == 1 else f"Scores are means over up to {seeds} seeds"
    model, dataset, task, used = rows[["model", "dataset", "task", "scoring"]].iloc[0]
    scoring = " or ".join(name for name in used.split(", ") if (name == TOOL_CALL) == (task == CALLS)) or used
    return (
        f"{scope}. {model} is scored on {count(rows['n'].max(), 'held-out row')} of {dataset}, with {scoring} "
        f"scoring, where always giving the commonest answer scores {rows['majority'].mean():.2f}."
    )


def _scores(arms: Mapping[str, _Arm]) -> list[Table]:
    lines = []
    for arm in arms.values():
        line = {"Training": arm.name, _TESTS[FULL]: _mean(arm.at(FULL))}
        for level in arm.others:
            found = arm.change_at(level)
            line[_heading(level)] = _mean(arm.at(level))
            line[f"{_heading(level)}: change"] = found.difference.bracketed(2) if found else "–"
        lines.append(line)
    caption = (
        "The score for each way of training and each test. A change is against the test with the instruction. Its 95% "
        "interval is paired by query and by seed, and corrected for the number of changes in its row"
    )
    return [Table("train_by_test", caption, filled_columns(lines))]


def _losses(arms: Mapping[str, _Arm]) -> list[Table]:
    lines = [
        {"Training": arm.name}
        | {_heading(level): mean_and_spread(arm.at(level)[LOSS]) for level in (FULL, *arm.others)}
        for arm in arms.values()
    ]
    cells, caption = filled_columns(lines), "The loss on the held-out answers, in nats a token, ± its spread over seeds"
    return [Table("held_out_loss", caption, cells)] if len(cells.columns) > 1 else []


def _loss_sentence(arms: Mapping[str, _Arm]) -> Iterator[str]:
    own = {arm.name: arm.as_trained for arm in arms.values()}
    said = [
        f"{rows[LOSS].mean():.3f} ({_in_a_sentence(name)})" for name, rows in own.items() if rows[LOSS].notna().any()
    ]
    if said:
        yield f"In nats a token: {'; '.join(said)}."


def _changed_queries(arms: Mapping[str, _Arm], folders: Mapping[str, Path]) -> Iterator[Table]:
    """List the queries whose score moves most under each other test, for each arm's first seed."""
    parts = []
    for arm in sorted(arms.values(), key=lambda arm: arm.name != _WITH):
        path = folders[arm.rows.sort_values("seed")["run_id"].iloc[0]] / runs.PREDICTIONS
        if arm.at(FULL).empty or not path.exists():
            continue
        asked = runs.read_predictions(path.parent)
        asked = at_most_shots(asked[asked["probe"].isna() | (asked["probe"] == OTHER_LEVEL)]).dropna(subset="score")
        asked = asked[asked["task"].isin(arm.rows["task"])]
        asked = asked.assign(reply=asked["prediction"].fillna(asked["raw"]).fillna(""))
        for level in arm.others:
            both = asked[asked["condition"] == FULL].merge(
                asked[asked["condition"] == level], on="id", suffixes=("", "_now")
            )
            both = both.assign(change=both["score_now"] - both["score"])
            most = both[both["change"] != 0].sort_values("change", key=abs, ascending=False, kind="stable")
            parts += [_changed_line(arm, level, row) for _, row in most.head(_MOST_CHANGES).iterrows()]
    if parts:
        caption = f"For each way of training and each test, up to {_MOST_CHANGES} queries whose score changed most"
        yield Table("changed_queries", caption, pd.DataFrame(parts))


def _changed_line(arm: _Arm, level: str, row: pd.Series) -> dict[str, str]:
    texts = {
        "Query": row["query"] or row["description"],
        "Answer": row["answers"][0],
        "Reply with the instruction": row["reply"],
        "Reply in this test": row["reply_now"],
    }
    line = {"Training": arm.name, "Test": _heading(level), "Change": f"{row['change']:+.2f}"}
    return line | {title: cut_short(text, 200) for title, text in texts.items()}


def _mean(rows: pd.DataFrame) -> str:
    return f"{rows['accuracy'].mean():.2f}" if len(rows) else "–"


def _heading(level: str) -> str:
    return _TESTS.get(level, f"‘{level}’")


def _in_a_sentence(name: str) -> str:
    return name[0].lower() + name[1:]
