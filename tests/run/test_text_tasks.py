import json
import runpy
from collections import Counter

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from data_builders.episodes import majority
from data_builders.families import cofe, spelling
from data_builders.user_files.pairs import Pair, Pool
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_recipe


@pytest.mark.parametrize(
    ("parse", "slots"),
    [
        ("LEND ( OWL , ON ( CUP , IN ( BOX , VAN ) ) , ZOE )", "LEND OWL ON ZOE"),
        ("HOPE ( OWL , NONE , NONE ) CCOMP SEE ( ZOE , CUP , NONE )", "HOPE OWL NONE NONE"),
        ("ZOE", "NONE ZOE NONE NONE"),
        ("CRAWL", "CRAWL NONE NONE NONE"),
    ],
)
def test_slots_come_from_the_first_clause(parse, slots):
    assert cofe.slots_of(parse) == slots.split()


@pytest.mark.parametrize("parse", ["SEE ( OWL , CUP )", "SEE ( OWL , CUP , NONE", "SEE ( , CUP , NONE )", "AN OWL", ""])
def test_a_malformed_parse_is_refused(parse):
    with pytest.raises(ValueError, match="is not PREDICATE"):
        cofe.slots_of(parse)


def test_fewer_examples_keep_the_last_and_show_the_querys_slot():
    context = "input: Zoe\noutput: ZOE\n\ninput: An owl saw Zoe .\noutput: SEE ( OWL , ZOE , NONE )\n\ninput: {} .\n"
    rows = [
        {
            "context": context.format(f"Zoe hid {category} {n}"),
            "ground_truth": "HIDE ( ZOE , CUP , NONE )",
            "category": category,
        }
        for category in (*cofe.CATEGORIES, "Longer Chain")
        for n in range(2)
    ]
    cases = cofe.parse_cases("\r\n".join(map(json.dumps, rows)))
    splits = cofe.cofe_splits(cases, 1, 0)
    assert (len(cases), len(splits["train"]), len(splits["test"])) == (6, 4, 8)
    expected = {
        "predicate": ("SEE", "HIDE"),
        "agent": ("OWL", "ZOE"),
        "theme": ("ZOE", "CUP"),
        "recipient": ("NONE",) * 2,
    }
    for row in splits["test"]:
        shown, answer = expected[row.metadata["target"]]
        assert (row.examples, row.answers) == ([("An owl saw Zoe .", shown)], [answer])
        partial = cofe.Cofe().describe(row, "partial")
        assert row.metadata["category"].lower() in partial and row.metadata["target"] not in partial


@pytest.fixture(scope="module")
def cases(upstream):
    return cofe.read_cases(source=upstream)


@pytest.mark.parametrize("seed", range(3))
def test_all_cofe_rows_convert_and_training_shows_no_test_task_or_query(cases, seed):
    train, test, seen = cofe.cofe_splits(cases, 10, seed).values()
    assert len(cases) == len({row.query for row in train + test}) == 2800
    assert {len(row.examples) for row in train + test} == {10}
    trained, tested = ({row.task for row in rows} for rows in (train, test))
    assert (len(trained), len(tested), len(trained | tested)) == (4, 8, 12)
    assert {row.metadata["target"] for row in train} == set(cofe.TARGETS)
    shown = {row.query for row in train} | {given for row in train for given, _ in row.examples}
    assert not shown & {row.query for row in test}
    assert ({row.task for row in seen}, {row.query for row in seen}) == (trained, {row.query for row in test})


def test_cofes_seen_tasks_are_scored_only_on_request(upstream):
    settings = {"task_family": "cofe", "source": upstream, "max_eval_samples": 8}
    usual, both = (load_data(load_recipe(settings, more)) for more in ({}, {"eval_splits": ["test", "test_seen"]}))
    assert (list(usual.tests), list(both.tests)) == (["test"], ["test", "test_seen"])


@pytest.mark.parametrize("seed", range(3))
def test_nine_training_tasks_include_the_usual_four_and_leave_one_of_each_category_unseen(upstream, cases, seed):
    family = runpy.run_path(ROOT / "recipes/findings/nine_tasks.py")["NineTasks"](seed, upstream)
    train, test, seen = (family.episodes(split, 2, np.random.default_rng(0)) for split in family.splits)
    usual_train, usual_test, _ = cofe.cofe_splits(cases, 2, seed).values()
    trained, tested = ({row.task for row in rows} for rows in (train, test))
    assert Counter(task.partition(",")[0] for task in trained) == dict.fromkeys(cofe.CATEGORIES, 3)
    assert len(tested) == 3 and not tested & trained
    assert {row.id for row in usual_train} < {row.id for row in train}
    assert {row.query for row in train} == {row.query for row in usual_train}
    assert test == [row for row in usual_test if row.task in tested]
    assert ({row.task for row in seen}, {row.query for row in seen}) == (trained, {row.query for row in usual_test})


@pytest.mark.parametrize(
    ("query", "category", "slots"),
    [
        ("The shark drew a boy .", "Primitive Substitution", "DRAW SHARK BOY NONE"),
        ("A teacher baked the chicken .", "Primitive Structural Alternation", "BAKE TEACHER CHICKEN NONE"),
        ("A visitor in the pile rolled a resident .", "Phrase Recombination", "ROLL IN RESIDENT NONE"),
    ],
)
def test_the_papers_table_6(cases, query, category, slots):
    (case,) = (case for case in cases if case.query == query)
    assert (case.category, case.slots) == (category, slots.split())


def test_no_spelling_query_is_among_its_examples(upstream):
    files = spelling.read_files(upstream)
    full = spelling.spelling_splits(files, 10, 0)

    def sentence(text):
        return text.split(" [")[0].casefold()

    held_out = {sentence(row.query) for row in full["test"]}
    for row in full["train"] + full["test"]:
        shown = {sentence(given) for given, _ in row.examples}
        assert len(shown) == 10 and sentence(row.query) not in shown and not shown & held_out
    assert not held_out & {sentence(row.query) for row in full["train"]}
    assert len(full["test"]) == 400
    assert majority([row.answers for row in full["test"] if row.task == "second_word_letter"]) == 0.16


@given(st.lists(st.text("aA b", min_size=1, max_size=3), min_size=1), st.data())
def test_a_draw_never_shows_the_query_however_it_is_repeated(inputs, data):
    pairs = [Pair.of(text, ["x"]) for text in inputs]
    pool = Pool(pairs)
    shots = data.draw(st.integers(0, len(pool.groups) - 1))
    draw = pool.draw(shots, np.random.default_rng(0))
    for query in pairs:
        shown = [text.lower().split() for text, _ in draw.examples_for(query, shots)]
        assert len(shown) == shots and query.input.lower().split() not in shown
