import itertools
import re
import shutil

import pandas as pd
import pytest
from helpers import ROOT, TINY

from data_builders.store.folder import OutputFolder
from data_builders.store.records import read_rows, write_rows
from hf_taskdesc import build_pairs, run_train, write_report
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.pages.exports import write_csv, write_latex
from hf_taskdesc.run.model_card import write_model_card
from hf_taskdesc.settings.grid import load_recipe

LEVELS = (0, 1.3863, 2.7726)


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
    ("by_level", "seeds", "sentence"),
    [
        ((0.8, 0.4, 0.9), (0, 1, 2), "there is a dip. Accuracy is 0.40 at 1.386 nats against 0.80 at 0 nats"),
        ((0.8, 0.4, 0.1), (0,), "An exact description scores 0.10, so it does not recover"),
        ((0.5, 0.7, 0.9), (0, 1, 2), "there is no dip. The worst partial description scores 0.70"),
        ((0.5, 0.48, 0.9), (0,), "there is no dip beyond the noise"),
        ((0.26, 0.25, 0.9), (0,), "2 of 3 runs never left chance (0.25)"),
    ],
)
def test_sentences_follow_the_numbers(by_level, seeds, sentence, tmp_path):
    page = report(tmp_path, by_level, seeds)
    assert sentence in page
    assert ("never left chance" in page) == (min(by_level) <= 0.25)


@pytest.mark.parametrize(
    ("by_level", "seeds", "answer"),
    [
        (
            (0.8, 0.4, 0.9),
            (0,),
            "In this one seed, a partial description hurts, and an exact one helps: on unseen tasks with 7 examples, "
            "accuracy is 0.80 with no information, 0.40 at 1.386 nats, and 0.90 with an exact description.",
        ),
        ((0.5, 0.7, 0.2), (0, 1, 2), "Over 3 seeds, a partial description helps, and an exact one hurts: "),
        ((0.5, 0.49, 0.5), (0, 1), "Over 2 seeds, a partial description makes no clear difference, and an exact one m"),
        ((0.25, 0.24, 0.26), (0,), "In this one seed, no description takes accuracy on unseen tasks above chance"),
    ],
)
def test_the_page_opens_with_the_answer_and_the_curve(by_level, seeds, answer, tmp_path, capsys):
    opening = report(tmp_path, by_level, seeds, shots=(1, 7)).partition("</h1>")[2].partition("<h2>")[0]
    assert opening.strip().startswith(f'<p class="answer">{answer}') and answer in capsys.readouterr().out
    assert re.findall(r"figures/(\w+)", opening) == ["figure_1a"]
    assert ("This rests on seed 0 alone" in opening) == (len(seeds) == 1)


def test_the_answer_names_the_worst_level_and_rests_on_the_seeds_that_have_every_level(tmp_path):
    report(tmp_path, (0.8, 0.6, 0.9), task_prediction=(False, True))
    rows = read_rows(tmp_path / "results.jsonl")
    other = {"condition": "nats_0.575", "info_nats": 0.5754, "accuracy": 0.95, "run_id": "other"}
    rows += [row | other for row in rows if row["run_id"] == "10False"]
    rows = [row | {"accuracy": 0.3} if row["run_id"] == "01False" else row for row in rows]
    write_rows(tmp_path / "results.jsonl", rows)
    opening = write_report(tmp_path).read_text().partition("<h2>")[0]
    assert "In this one seed, the worst of 2 partial descriptions hurts" in opening
    assert "0.80 with no information, 0.60 at 1.386 nats" in opening
    assert "rests on seed 0 alone" in opening and "without task prediction" in opening


def test_several_models_have_no_one_answer(tmp_path):
    report(tmp_path, (0.8, 0.4, 0.9))
    rows = read_rows(tmp_path / "results.jsonl")
    others = [row | {"model": "other", "run_id": f"other{row['run_id']}"} for row in rows]
    write_rows(tmp_path / "results.jsonl", rows + others)
    page = write_report(tmp_path).read_text()
    assert 'class="answer"' not in page and page.count("figures/figure_1a") == 2


def test_levels_are_compared_seed_by_seed_at_each_shot_count(tmp_path):
    report(tmp_path, (0.8, 0.4, 0.9), shots=(1, 7))
    shifts = {0: 0, 1: 0.05, 2: 0.1}  # of the partial level with one example
    rows = read_rows(tmp_path / "results.jsonl")
    for row in rows:
        row["accuracy"] = (0.6, 0.3, 0.7)[LEVELS.index(row["info_nats"])] + 0.1 * row["seed"]
        row["accuracy"] += shifts[row["seed"]] * ((row["info_nats"], row["shots"]) == (LEVELS[1], 1))
    write_rows(tmp_path / "results.jsonl", rows)
    write_report(tmp_path)
    table = pd.read_csv(tmp_path / "tables/differences.csv", index_col=["Level", "Against"])
    assert table["7 examples"].to_dict() == {
        ("1.386 nats", "0 nats"): -0.3,
        ("2.773 nats", "0 nats"): 0.1,
        ("2.773 nats", "1.386 nats"): 0.4,
    }
    # −0.25 ± 4.303 × 0.05 / √3, where the seeds' own spread of 0.1 or more would give twice that width.
    assert table.loc["1.386 nats", "0 nats"].filter(like="1 example").tolist() == [-0.25, -0.374, -0.126]


def test_the_page_says_where_some_levels_have_fewer_seeds(tmp_path):
    assert "means over 3 seeds" in report(tmp_path, (0.8, 0.4, 0.9))
    rows = read_rows(tmp_path / "results.jsonl")
    write_rows(tmp_path / "results.jsonl", [row for row in rows if (row["info_nats"], row["seed"]) != (0, 2)])
    assert "means over 2 to 3 seeds" in write_report(tmp_path).read_text()


def test_the_page_is_self_contained_and_has_the_papers_figures(tmp_path):
    page = report(tmp_path, (0.8, 0.4, 0.9), shots=(1, 7), task_prediction=(False, True), model="<b>$x_$</b>")
    expected = {
        f"figure_{name}.{kind}" for name in ("1a", "1b", "3b", "4a", "4b") for kind in ("png", "pdf", "csv", "txt")
    }
    assert {path.name for path in (tmp_path / "figures").iterdir()} == expected
    assert re.findall(r'(?:src|href)="(\w+)', page) == ["data"] * 5
    assert "Task prediction helps" in page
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
    assert pd.read_csv(tmp_path / "tables/accuracy_by_level.csv").loc[0, ["Unseen", "Unseen, SD"]].tolist() == [
        0.796,
        0.004,
    ]


@pytest.mark.true_type
def test_figures_embed_fonts_that_journals_take(tmp_path):
    write_rows(tmp_path / "results.jsonl", read_rows(ROOT / "docs/findings/curve/results.jsonl")[:8])
    write_report(tmp_path)
    pdfs = [path.read_bytes() for path in tmp_path.glob("figures/*.pdf")]
    assert pdfs and all(b"/FontFile2" in pdf and b"/Type3" not in pdf for pdf in pdfs)


def test_the_stored_findings_still_give_their_report(tmp_path, capsys):
    write_report(shutil.copytree(ROOT / "docs/findings/curve", tmp_path / "copy"))
    said = capsys.readouterr().out
    assert "0.72 with no information, 0.49 at 3.912 nats, and 0.67 with an exact" in said
    assert "the description gets 0.46 of the attention" in said
    table = pd.read_csv(tmp_path / "copy/tables/differences.csv", index_col=["Level", "Against"])
    assert table.loc["3.912 nats", "0 nats"].filter(like="7 examples").tolist() == [-0.229, -0.323, -0.135]


def text_report(folder, cells, n=50):
    """`cells` maps (split, condition, seed) to an accuracy."""
    common = {"model": "m", "dataset": "d", "shots": 2, "task": "t", "task_prediction": False, "n": n, "majority": 0.1}
    rows = [
        common
        | {"run_id": f"{condition}{seed}", "split": split, "condition": condition, "seed": seed, "accuracy": value}
        for (split, condition, seed), value in cells.items()
    ]
    write_rows(folder / "results.jsonl", rows)
    return write_report(folder).read_text()


@pytest.mark.parametrize(("splits", "seeds"), [(("test", "test_seen"), (0,)), (("test",), (0, 1, 2, 3))])
def test_neither_splits_nor_seeds_that_agree_make_fifty_queries_certain(splits, seeds, tmp_path):
    accuracies = {"full": 0.54, "none": 0.5}
    page = text_report(tmp_path, {key: accuracies[key[1]] for key in itertools.product(splits, accuracies, seeds)})
    for name in ("tables/overall_test_seen.tex", "figures/accuracy_by_description_test_seen.png"):
        assert (tmp_path / name).exists() == ("test_seen" in splits)
    assert page.count("makes no clear difference: 0.54 against 0.50") == len(splits)
    assert "-0.15 to +0.23" in page and ("over 4 seeds" in page) == (len(seeds) == 4)


def test_an_interval_stays_within_what_a_difference_can_be(tmp_path):
    cells = {("test", "full", 0): 0.9, ("test", "full", 1): 0.5, ("test", "none", 0): 0.5, ("test", "none", 1): 0.5}
    assert "difference +0.20, 95% interval -1.00 to +1.00" in text_report(tmp_path, cells)


def test_uneven_seeds_are_compared_on_those_that_both_have(tmp_path):
    cells = {("test", "full", 0): 1, ("test", "full", 1): 0, ("test", "full", 2): 0, ("test", "none", 0): 1}
    page = text_report(tmp_path, cells)
    assert "1.00 against 1.00 with no description (difference +0.00, 95% interval -0.07 to +0.07, uncorrected," in page


def test_a_model_cards_title_shows_names_as_text(tmp_path):
    recipe, folder = load_recipe(TINY, {}), OutputFolder(tmp_path, "run")
    folder.update(**recipe.for_record)
    write_model_card(folder, recipe, load_data(recipe), [{"model": "<img src=x> [a](b)\n# c", "accuracy": None}])
    assert "# \\<img src=x\\> \\[a\\](b) # c, trained on synthetic\n" in (tmp_path / "README.md").read_text()


def test_a_csv_file_and_a_card_hold_no_escape_and_no_formula(tmp_path):
    write_csv(tmp_path / "t.csv", pd.DataFrame({"a\x1b[2J": ["x;=1+1", "\x1b]0;title\x07"]}))
    assert (tmp_path / "t.csv").read_text().splitlines() == ['"a\\x1b[2J"', '"x;=1+1"', '"\\x1b]0;title\\x07"']
    pairs = [{"input": f"\x1b[31m\x9b{number}", "output": "a"} for number in range(4)]
    card = build_pairs(tmp_path / "data", source=pairs, descriptions={"full": "\x1b[2J"}, shots=0) / "README.md"
    assert not set("\x1b\x9b") & set(card.read_text())


def test_each_interval_says_whether_it_is_corrected(tmp_path):
    cells = {("test", name, 0): value for name, value in (("none", 0.5), ("a", 0.6), ("b", 0.7))}
    assert text_report(tmp_path, cells).count(", corrected for 2 comparisons,") == 2


def test_the_papers_split_is_reported_on_its_clean_tasks_too(tmp_path):
    rows = read_rows(ROOT / "docs/findings/curve/results.jsonl")
    write_rows(
        tmp_path / "results.jsonl", [row for row in rows if row["shots"] == 7 and row["info_nats"] in (0, 3.912)]
    )
    assert (
        "Clean tasks alone, 7 examples: there is a dip. Accuracy is 0.24 at 3.912 nats against 0.58"
        in write_report(tmp_path).read_text()
    )
    assert pd.read_csv(tmp_path / "figures/clean_tasks.csv")["accuracy"].round(2).tolist() == [0.58, 0.24]


def test_a_run_on_a_mix_is_not_named_after_its_test_level(tmp_path):
    run_train(TINY, mix_info_nats=[0, 2.773], output_dir=tmp_path)
    assert "never left chance (0.25): a mix of levels," in (tmp_path / "report.html").read_text()
