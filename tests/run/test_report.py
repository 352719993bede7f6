import itertools
import re
import shutil

import pandas as pd
import pytest
from helpers import ROOT, TINY, comparisons_in, interval_of, verdicts_in

from data_builders.store.folder import OutputFolder
from data_builders.store.records import read_rows, write_rows
from hf_taskdesc import TaskDescError, build_pairs, run_eval, run_train, write_report
from hf_taskdesc.cli import main
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.pages.exports import write_csv, write_latex
from hf_taskdesc.run.model_card import write_model_card
from hf_taskdesc.settings.grid import load_recipe

LEVELS = (0, 1.3863, 2.7726)
PARTIAL, EXACT = "nats_1.386", "nats_2.773"


def report(folder, by_level, seeds=(0, 1, 2), shots=(7,), task_prediction=(False,), model="decoder"):
    """The page for made-up results: `by_level` is the accuracy at no, a partial and an exact description."""
    rows, curves = [], []
    for level, seed, k, flag, split in itertools.product(
        range(3), seeds, shots, task_prediction, ("test", "test_seen")
    ):
        accuracy = by_level[level] + 0.004 * seed * (level - 1) + (0.05 + 0.002 * seed) * flag
        run = {"run_id": f"{level}{seed}{flag}", "split": split}
        rows.append(
            run
            | {"model": model, "dataset": "synthetic", "condition": f"nats_{LEVELS[level]:.3f}", "shots": k}
            | {"seed": seed, "task_prediction": flag, "n": 1000, "accuracy": accuracy, "info_nats": LEVELS[level]}
            | {"ci_low": accuracy - 0.03, "ci_high": accuracy + 0.03, "train_shots": 7, "chance": 0.25, "bayes": 1}
        )
        curves += [run | {"step": step, "accuracy": accuracy * step / 2} for step in (1, 2) if k == 7]
    write_rows(folder / "results.jsonl", rows)
    write_rows(folder / "curves.jsonl", curves)
    return write_report(folder).read_text()


@pytest.mark.parametrize(
    ("by_level", "seeds", "partial", "exact"),
    [
        ((0.8, 0.4, 0.9), (0, 1, 2), "hurts", "helps"),
        ((0.8, 0.4, 0.1), (0,), "hurts", "hurts"),
        ((0.5, 0.7, 0.2), (0, 1, 2), "helps", "hurts"),
        ((0.5, 0.48, 0.9), (0,), "inconclusive", "helps"),
        ((0.26, 0.25, 0.9), (0,), "inconclusive", "helps"),
    ],
)
def test_verdicts_follow_the_numbers(by_level, seeds, partial, exact, tmp_path):
    page = report(tmp_path, by_level, seeds)
    assert verdicts_in(tmp_path) == {PARTIAL: partial, EXACT: exact}
    assert ("runs did not clearly beat chance (0.25)" in page) == (min(by_level) <= 0.25)


@pytest.mark.parametrize(
    ("by_level", "seeds", "answer"),
    [
        (
            (0.8, 0.4, 0.9),
            (0,),
            "In this one seed, a partial description hurts, and a full one helps: accuracy on unseen tasks with 7 "
            "examples is 0.80 with no information, 0.40 at 1.386 nats and 0.90 at 2.773 nats.",
        ),
        ((0.5, 0.49, 0.2), (0, 1), "Over 2 seeds, a partial description makes no clear difference, and a full one hu"),
        ((0.25, 0.24, 0.26), (0,), "In this one seed, no description takes accuracy on unseen tasks with 7 examples a"),
    ],
)
def test_the_page_opens_with_the_answer_and_the_curve(by_level, seeds, answer, tmp_path, capsys):
    page = report(tmp_path, by_level, seeds, shots=(1, 7))
    opening, printed = page.partition("</h1>")[2].partition("<h2>")[0], capsys.readouterr().out
    assert opening.strip().startswith(f'<p class="answer">{answer}') and answer in printed
    assert re.findall(r"figures/(\w+)", opening) == ["figure_1a"]
    assert ("Other seeds can give another answer" in opening) == (len(seeds) == 1)
    assert page.count(answer) == page.count("95% intervals") == 1 and len(printed.splitlines()) < 14


def test_the_answer_names_the_worst_level(tmp_path):
    report(tmp_path, (0.8, 0.6, 0.9), task_prediction=(False, True))
    rows = read_rows(tmp_path / "results.jsonl")
    other = {"condition": "nats_0.575", "info_nats": 0.5754, "accuracy": 0.95, "run_id": "other"}
    write_rows(tmp_path / "results.jsonl", rows + [row | other for row in rows if row["run_id"] == "10False"])
    opening = write_report(tmp_path).read_text().partition("<h2>")[0]
    lines = comparisons_in(tmp_path, question="level", split="test", task_prediction=False)
    assert [(line["seeds"], line["corrected_for"], line["verdict"]) for line in lines] == [
        (1, 3, "helps"),
        (3, 3, "hurts"),
        (3, 3, "helps"),
    ]
    assert "the worst of 2 partial descriptions hurts" in opening and "0.60 at 1.386 nats" in opening


def test_several_models_are_compared_apart_and_have_one_answer(tmp_path):
    report(tmp_path, (0.8, 0.4, 0.9))
    rows = read_rows(tmp_path / "results.jsonl")
    others = [row | {"model": "other", "run_id": f"other{row['run_id']}", "accuracy": 0.8} for row in rows]
    write_rows(tmp_path / "results.jsonl", rows + others)
    page = write_report(tmp_path).read_text()
    assert [verdicts_in(tmp_path, model=model)[PARTIAL] for model in ("decoder", "other")] == ["hurts", "inconclusive"]
    assert page.count('class="answer"') == 1 and "hurts in 1 of 2" in page and page.count("figures/figure_1a") == 2


def test_levels_are_compared_seed_by_seed_at_each_shot_count(tmp_path):
    report(tmp_path, (0.8, 0.4, 0.9), shots=(1, 7))
    shifts = {0: 0, 1: 0.05, 2: 0.1}  # of the partial level with one example
    rows = read_rows(tmp_path / "results.jsonl")
    for row in rows:
        row["accuracy"] = (0.6, 0.3, 0.7)[LEVELS.index(row["info_nats"])] + 0.1 * row["seed"]
        row["accuracy"] += shifts[row["seed"]] * ((row["info_nats"], row["shots"]) == (LEVELS[1], 1))
    write_rows(tmp_path / "results.jsonl", rows)
    write_report(tmp_path)
    lines = comparisons_in(tmp_path, split="test", shots=7)
    assert {(line["arm"], line["baseline"]): interval_of(line)[0] for line in lines} == {
        (PARTIAL, "nats_0.000"): -0.3,
        (EXACT, "nats_0.000"): 0.1,
        (EXACT, PARTIAL): 0.4,
    }
    # −0.25 ± 6.205 × 0.05 / √3 for two comparisons. The seeds' own spread of 0.1 or more would give twice that width.
    (line,) = comparisons_in(tmp_path, split="test", shots=1, arm=PARTIAL)
    assert interval_of(line) == [-0.25, -0.429, -0.071]
    assert len(pd.read_csv(tmp_path / "tables/differences.csv")) == len(comparisons_in(tmp_path)) == 12


def test_a_variant_is_compared_with_the_first_level_by_level(tmp_path):
    report(tmp_path, (0.8, 0.4, 0.9))
    rows = [row | {"variant": "optim = a, b, init = x"} for row in read_rows(tmp_path / "results.jsonl")]
    cured = {"variant": "optim = c, init = x", "accuracy": 0.8}
    write_rows(tmp_path / "results.jsonl", rows + [row | cured | {"run_id": f"c{row['run_id']}"} for row in rows])
    write_report(tmp_path)
    lines = comparisons_in(tmp_path, question="variant", split="test", arm="optim = c", baseline="optim = a, b")
    assert [line["verdict"] for line in lines] == ["inconclusive", "helps", "hurts"]
    assert (tmp_path / "figures/variants_optim.png").exists()


def test_the_page_is_self_contained_and_has_the_papers_figures(tmp_path):
    page = report(tmp_path, (0.8, 0.4, 0.9), shots=(1, 7), task_prediction=(False, True), model="<b>$x_$</b>")
    expected = {
        f"figure_{name}.{kind}" for name in ("1a", "1b", "3b", "4a", "4b") for kind in ("png", "pdf", "csv", "txt")
    }
    assert {path.name for path in (tmp_path / "figures").iterdir()} == expected
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 5
    assert {line["verdict"] for line in comparisons_in(tmp_path, question="task_prediction")} == {"helps"}
    assert "&lt;b&gt;$x_$" in page and "<b>" not in page
    numbers = pd.read_csv(tmp_path / "figures/figure_1a.csv").query("split == 'test' and shots == 7")
    assert numbers["accuracy"].tolist() == pytest.approx([0.796, 0.4, 0.904])
    assert numbers["sd"].tolist() == pytest.approx([0.004, 0, 0.004])


def test_exported_text_is_never_a_formula(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"=a": ["=1+1", "@x", "ok"], "b": [-1, 2, 3]}))
    assert (tmp_path / "t.csv").read_text().split() == ["'=a,b", "'=1+1,-1", "'@x,2", "ok,3"]


def test_exported_text_is_never_a_latex_command(tmp_path):
    write_latex(
        tmp_path / "t.tex", pd.DataFrame({"a_b": ["[1] \\input{x}", "5% & $2"], "c": ["0.5 ± 0.1", "--"]}), "#1"
    )
    assert r"\caption{\#1}" in (tmp_path / "t.tex").read_text()
    assert (tmp_path / "t.tex").read_text().splitlines()[4:10] == [
        r"\begin{tabular}{ll}",
        r"\toprule",
        r"a\_b & c \\",
        r"\midrule",
        r"{[}1{]} \textbackslash{}input\{x\} & 0.5 $\pm$ 0.1 \\",
        r"5\% \& \$2 & -{}- \\",
    ]


def test_every_table_of_the_page_is_a_file_of_each_kind(tmp_path):
    page = report(tmp_path, (0.8, 0.4, 0.9), shots=(1, 7))
    for suffix in ("csv", "tex"):
        assert len(list(tmp_path.glob(f"tables/*.{suffix}"))) == page.count("<table") > 2
    first = pd.read_csv(tmp_path / "tables/accuracy_by_level.csv").iloc[0]
    assert first[["Description", "Accuracy", "Accuracy, SD"]].tolist() == ["0 nats", 0.796, 0.004]


@pytest.mark.true_type
def test_figures_embed_fonts_that_journals_take(tmp_path):
    write_rows(tmp_path / "results.jsonl", read_rows(ROOT / "docs/findings/no_leak/results.jsonl")[:8])
    write_report(tmp_path)
    pdfs = [path.read_bytes() for path in tmp_path.glob("figures/*.pdf")]
    assert pdfs and all(b"/FontFile2" in pdf and b"/Type3" not in pdf for pdf in pdfs)


def test_the_stored_findings_still_give_their_report(tmp_path):
    write_report(shutil.copytree(ROOT / "docs/findings/no_leak", tmp_path / "copy"))
    harm, cure = comparisons_in(tmp_path / "copy", question="level", shots=15, arm="nats_3.912", split="test")
    assert (interval_of(harm), harm["n"], harm["seeds"]) == ([-0.617, -0.818, -0.417], 5120, 10)
    assert interval_of(cure) == [0.039, -0.104, 0.181]
    drawn = pd.read_csv(tmp_path / "copy/figures/figure_3a.csv").query("view == 'By segment'")
    assert drawn.query("segment == 'description'")["share"].round(2).tolist() == [0.21, 0.34, 0.3]


def test_the_report_of_one_study_prints_its_attention(tmp_path, capsys):
    folder = shutil.copytree(ROOT / "docs/findings/no_leak", tmp_path / "copy")
    rows = [row for row in read_rows(folder / "results.jsonl") if not row["train_dropout"]]
    write_rows(folder / "results.jsonl", rows)
    write_report(folder)
    assert "the description gets 0.30 of the attention" in capsys.readouterr().out


def test_the_stored_findings_on_the_papers_split_set_the_clean_tasks_apart(tmp_path):
    write_report(shutil.copytree(ROOT / "docs/findings/paper_split", tmp_path / "copy"))
    (clean,) = comparisons_in(tmp_path / "copy", question="level", shots=15, arm="nats_4.605", split="test_clean")
    assert (round(clean["score"], 2), round(clean["baseline_score"], 2), clean["verdict"]) == (0.3, 0.98, "hurts")
    drawn = pd.read_csv(tmp_path / "copy/figures/clean_tasks.csv").query("shots == 15")
    assert drawn["accuracy"].round(2).tolist() == [0.98, 1.0, 1.0, 0.74, 0.3]


def text_report(folder, cells, n=50):
    """`cells` maps (split, condition, seed) to an accuracy."""
    common = {"model": "m", "dataset": "d", "shots": 2, "task": "t", "task_prediction": False, "n": n, "majority": 0.1}
    rows = [
        common
        | {"run_id": f"{condition}{seed}", "split": split, "condition": condition, "seed": seed, "accuracy": value}
        for (split, condition, seed), value in cells.items()
    ]
    write_rows(folder / "results.jsonl", rows)
    write_report(folder)
    return comparisons_in(folder)


@pytest.mark.parametrize(("splits", "seeds"), [(("test", "test_seen"), (0,)), (("test",), (0, 1, 2, 3))])
def test_neither_splits_nor_seeds_that_agree_make_fifty_queries_certain(splits, seeds, tmp_path):
    accuracies = {"full": 0.54, "none": 0.5}
    lines = text_report(tmp_path, {key: accuracies[key[1]] for key in itertools.product(splits, accuracies, seeds)})
    assert (tmp_path / "figures/accuracy_by_description_test_seen.png").exists() == ("test_seen" in splits)
    found = [(line["split"], line["n"], line["seeds"], interval_of(line, 2), line["verdict"]) for line in lines]
    assert found == [(split, 50, len(seeds), [0.04, -0.15, 0.23], "inconclusive") for split in splits]


def test_an_interval_stays_within_what_a_difference_can_be(tmp_path):
    cells = {("test", "full", 0): 0.9, ("test", "full", 1): 0.5, ("test", "none", 0): 0.5, ("test", "none", 1): 0.5}
    assert list(map(interval_of, text_report(tmp_path, cells))) == [[0.2, -1, 1]]


def test_uneven_seeds_are_compared_on_those_that_both_have(tmp_path):
    cells = {("test", "full", 0): 1, ("test", "full", 1): 0, ("test", "full", 2): 0, ("test", "none", 0): 1}
    (line,) = text_report(tmp_path, cells)
    assert (line["score"], line["seeds"], line["corrected_for"], interval_of(line, 2)) == (1, 1, 1, [0, -0.07, 0.07])


def test_a_model_cards_title_shows_names_as_text(tmp_path):
    recipe, folder = load_recipe(TINY, {}), OutputFolder(tmp_path, "run")
    folder.update(**recipe.for_record)
    write_model_card(
        folder, recipe, load_data(recipe), [{"model": "<img src=x> [a](b)\n# c", "accuracy": None, "n": 0}]
    )
    assert "# \\<img src=x\\> \\[a\\](b) # c, trained on synthetic\n" in (tmp_path / "README.md").read_text()


def test_a_csv_file_and_a_card_hold_no_escape_and_no_formula(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"a\x1b[2J": ["x;=1+1", "\x1b]0;title\x07"]}))
    assert (tmp_path / "t.csv").read_text().splitlines() == ['"a\\x1b[2J"', '"x;=1+1"', '"\\x1b]0;title\\x07"']
    pairs = [{"input": f"\x1b[31m\x9b{number}", "output": "a"} for number in range(4)]
    card = build_pairs(tmp_path / "data", source=pairs, descriptions={"full": "\x1b[2J"}, shots=0) / "README.md"
    assert not set("\x1b\x9b") & set(card.read_text())


def test_a_run_on_a_mix_is_not_named_after_its_test_level(tmp_path):
    run_train(TINY, mix_info_nats=[0, 2.773], output_dir=tmp_path)
    assert "did not clearly beat chance (0.25): a mix of levels," in (tmp_path / "report.html").read_text()


def test_a_single_run_has_its_table_too(trained):
    assert comparisons_in(trained) == []


def scored(folder, wrong, rows=range(200), **options):
    """Score a predictor that gets the multiples of `wrong` wrong, on a file with these rows."""
    source = folder.with_suffix(".csv")
    pd.DataFrame({"input": [f"=n {n}" for n in rows], "output": [f"m {n}" for n in rows]}).to_csv(source, index=False)

    def predictor(episode):
        return episode.answers[0] if int(episode.query.split()[-1]) % wrong else "<b>no</b>"

    run_eval(dataset_name=str(source), test_share=1, predictor=predictor, output_dir=folder, **options)
    return folder


def test_two_runs_are_compared_on_the_queries_that_they_share(tmp_path, capsys):
    first, second = scored(tmp_path / "a", 2), scored(tmp_path / "b", 4, range(299, 99, -1))
    own_page = (second / "report.html").read_bytes()
    assert main(["report", str(first), str(second)]) == 0
    (line,) = comparisons_in(second / "against_a")
    assert (line["arm"], line["baseline"], line["verdict"]) == (str(second), str(first), "helps")
    assert (line["n"], line["score"], line["baseline_score"]) == (100, 0.75, 0.5)
    assert interval_of(line, 2) == [0.25, 0.16, 0.34]  # unpaired, it would reach from 0.12 to 0.37
    assert len(pd.read_csv(second / "against_a/tables/changed_queries.csv").query("Change == 'fixed'")) == 25
    assert "<b>" not in (second / "against_a/report.html").read_text()
    assert (second / "report.html").read_bytes() == own_page

    write_report(second, first, output_dir=tmp_path / "back")
    assert comparisons_in(tmp_path / "back")[0]["verdict"] == "hurts"
    assert (line["shots"], line["condition"], line["dataset"]) == (0, "none", None)
    write_report(first, scored(tmp_path / "told", 2, descriptions={"full": "Copy the number."}))
    assert "with 0 examples at the level 'full', and" in " ".join(capsys.readouterr().out.split())
    for other, options, message in [
        (scored(tmp_path / "c", 2, range(500, 520)), {}, "share too few queries"),
        (scored(tmp_path / "d", 2, scoring="contains"), {}, "scored by contains and normalised"),
        (tmp_path / "back", {}, "is no finished run"),
        (second, {"output_dir": first}, "already holds something else"),
    ]:
        with pytest.raises(TaskDescError, match=message):
            write_report(first, other, **options)


def with_variants(folder, cells):
    """The page for made-up results. `cells` maps (dropout, width, level) to an accuracy."""
    common = {"model": "decoder", "dataset": "synthetic", "split": "test", "shots": 7, "train_shots": 7, "seed": 0}
    rows = [
        common
        | {"run_id": f"{dropout}{width}{level}", "variant": f"description_dropout = {dropout}, n_embd = {width}"}
        | {"condition": f"nats_{LEVELS[level]:.3f}", "info_nats": LEVELS[level], "train_info_nats": LEVELS[level]}
        | {"task_prediction": False, "train_dropout": dropout, "n": 1000, "accuracy": accuracy, "chance": 0.1}
        for (dropout, width, level), accuracy in cells.items()
    ]
    write_rows(folder / "results.jsonl", rows)
    page = write_report(folder).read_text()
    found = [line for line in comparisons_in(folder) if line["question"] == "level"]
    return page, [(line["arm"], line["score"], line["baseline_score"], line["verdict"]) for line in found]


def test_dropout_is_judged_against_the_model_that_had_no_description_to_drop(tmp_path):
    page, found = with_variants(tmp_path, {(0.0, 8, 0): 0.7, (0.0, 8, 1): 0.2, (0.5, 8, 1): 0.71, (0.5, 8, 2): 0.9})
    assert found == [(PARTIAL, 0.2, 0.7, "hurts"), (PARTIAL, 0.71, 0.7, "inconclusive"), (EXACT, 0.9, 0.7, "helps")]
    opening = page.partition("</h1>")[2].partition("<h2>")[0]
    assert "hurts in 1 of 2 variants (description_dropout = 0.0)" in opening
    assert "That level gives 0.71 against 0.70 for description_dropout = 0.5." in opening
    assert "share that baseline" in opening and "each value of description_dropout, with n_embd = 8." in opening
    assert re.findall(r"figures/(\w+)", opening) == ["variants_description_dropout"]
    drawn = pd.read_csv(tmp_path / "figures/variants_description_dropout.csv")
    assert drawn["accuracy"].tolist() == [0.7, 0.2, 0.7, 0.71, 0.9]


def test_a_variant_that_learns_nothing_is_not_offered_as_the_cure(tmp_path):
    page, _ = with_variants(tmp_path, {(0.0, 8, 0): 0.1, (0.0, 8, 1): 0.1, (0.0, 16, 0): 0.9, (0.0, 16, 1): 0.3})
    assert "hurts in 1 of 2 variants (n_embd = 16)" in page and "That level gives" not in page


def test_a_baseline_is_not_lent_to_another_model_or_to_a_variant_that_has_its_own(tmp_path):
    _, found = with_variants(tmp_path, {(0.0, 8, 0): 0.7, (0.5, 16, 1): 0.2, (0.5, 8, 0): 0.6, (0.5, 8, 1): 0.61})
    assert found == [(PARTIAL, 0.61, 0.6, "inconclusive")]
