"""The urns, their ideal learners, and the distributions that runs keep."""

import math
import shlex
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, rows_of
from hypothesis import given
from hypothesis import strategies as st

from data_builders.families.sampling import sampler_for
from data_builders.family import Design
from hf_taskdesc import Prediction, TaskDescError, build_family, run_attention, run_eval, run_train
from hf_taskdesc.cli import main
from hf_taskdesc.settings.families import make_family

RECIPE = ROOT / "recipes/urns/urns.yaml"
BRIEF = {"max_steps": 4, "warmup_steps": 0, "max_eval_samples": 32, "per_device_train_batch_size": 8, "seed": 100}


def drawn(family, nats, shots, split="test", size=8, **design):
    return sampler_for(family, Design(family.level(nats), shots, **design), 0).batch(split, size)


def by_enumeration(family, episode, urns, label_of):
    """Weigh each urn that fits the most words by the chance of the draws, one ball at a time."""
    said, total = episode.description.split(), np.zeros(len(family.colours))

    def words(urn):
        return [f"{colour}:{'many' if urn >> at & 1 else 'few'}" for at, colour in enumerate(family.colours)]

    fits = {urn: len(set(said) & set(words(label_of(urn)))) for urn in urns}
    for urn in (urn for urn in urns if fits[urn] == max(fits.values())):
        balls = [word.split(":")[0] for word in words(urn) for _ in range(family.many if "many" in word else 1)]
        chance = math.prod(balls.count(ball) / len(balls) for _, ball in episode.examples)
        total += [chance * balls.count(colour) / len(balls) for colour in family.colours]
    return total / total.sum()


@given(st.integers(3, 6), st.integers(1, 6), st.floats(0, 1), st.integers(0, 6), st.booleans())
def test_the_references_equal_brute_force(colours, tasks, share, shots, is_arbitrary):
    options = {"colours": colours, "tasks": tasks, "many": 3, "arbitrary_labels": is_arbitrary}
    family = make_family("urns", options, 0)
    episodes = drawn(family, share * family.most_nats, shots, size=3)
    found = family.references(episodes)
    for episode, bayes, memoriser in zip(episodes, found["bayes"], found["memoriser"], strict=True):
        # To a learner that has not met the urn, an arbitrary label could be any urn's.
        label_of = (lambda urn: 0) if is_arbitrary else (lambda urn: urn)
        assert bayes == pytest.approx(by_enumeration(family, episode, range(2**colours), label_of))
        known = family.training.tolist()
        assert memoriser == pytest.approx(by_enumeration(family, episode, known, family.described_as.__getitem__))


@pytest.mark.parametrize("nats", [0, 0.693, 1, 5.2, 11.09])
def test_a_description_holds_the_nats_that_were_asked_for_and_is_true(nats):
    family = make_family("urns", {}, 0)
    episodes = drawn(family, nats, 0, size=4000)
    assert np.mean([len(each.description.split()) for each in episodes]) * math.log(2) == pytest.approx(nats, abs=0.02)
    assert {each.metadata["info_nats"] for each in episodes} == {nats}
    assert not any(family.contradicts(each.description, each) for each in episodes)


def test_balls_are_drawn_as_the_urn_holds_them():
    family = make_family("urns", {"colours": 4, "tasks": 1}, 3)
    episodes = drawn(family, family.most_nats, 0, "train", 20_000)
    counted = pd.Series([each.answers[0] for each in episodes]).value_counts(normalize=True)[list(family.colours)]
    balls = np.array([9 if "many" in word else 1 for word in episodes[0].description.split()])
    assert len(set(balls)) == 2 and counted.to_numpy() == pytest.approx(balls / balls.sum(), abs=0.01)


def test_more_training_urns_keep_the_fewer_and_none_is_ever_tested_as_unseen():
    few, more, fresh = (make_family("urns", {"tasks": tasks}, 0) for tasks in (4, 32, "fresh"))
    trained = [{each.task for each in drawn(family, 0, 0, "train", 2000)} for family in (few, more, fresh)]
    assert len(trained[0]) == 4 and len(trained[1]) == 32 and trained[0] < trained[1] and len(trained[2]) > 1900
    assert not set(map(str, fresh.training)) & {each.task for each in drawn(few, 0, 0, size=2000)}
    assert "memoriser" not in fresh.references(drawn(fresh, 0, 0))


@pytest.mark.parametrize("options", [{"tasks": 0}, {"tasks": "many"}, {"tasks": 2.5}, {"colours": 17}, {"many": True}])
def test_impossible_urns_are_refused(options):
    with pytest.raises(TaskDescError, match=f"urns' {next(iter(options))} is a whole number"):
        make_family("urns", options, 0)


def test_a_level_beyond_the_exact_one_is_refused():
    with pytest.raises(TaskDescError, match=r"from 0 to 11\.090 nats, and none of 12"):
        make_family("urns", {}, 0).level(12)


def as_reference(name):
    family = make_family("urns", {"tasks": 4}, 0)

    def predict(episode):
        (probabilities,) = family.references([episode])[name]
        return Prediction(episode.choices[probabilities.argmax()], choice_logprobs=np.log(probabilities))

    return predict


@pytest.mark.parametrize(("name", "other"), [("bayes", "memoriser"), ("memoriser", "bayes")])
def test_a_predictor_that_is_a_reference_has_no_kl_to_it(tmp_path, name, other):
    options = {"task_family": "urns", "task_options.tasks": 4, "info_nats": 1, "eval_shots": [2, 7], "seed": 0}
    results = run_eval(predictor=as_reference(name), max_eval_samples=40, output_dir=tmp_path, **options)
    assert len(results) == 4 and results[f"kl_{name}"].abs().max() < 1e-12 and results[f"kl_{other}"].min() > 0.05
    asked = pd.read_parquet(tmp_path / "predictions.parquet").query("split == 'test' and shots == 7")
    right = [row[f"{name}_probabilities"][list(row.choices).index(row.answers[0])] for _, row in asked.iterrows()]
    (log_loss,) = results.query("split == 'test' and shots == 7")["log_loss"]
    assert log_loss == pytest.approx(-np.log(right).mean())


@pytest.mark.parametrize("logprobs", [[0.0], [math.nan] * 16, [1.0] * 16, [-math.inf] * 16, "red"])
def test_log_probabilities_that_are_no_distribution_are_refused(tmp_path, logprobs):
    with pytest.raises(TaskDescError, match="each of the episode's 16 choices"):
        run_eval(
            task_family="urns", predictor=lambda _: Prediction("red", choice_logprobs=logprobs), output_dir=tmp_path
        )


def test_a_choice_that_is_ruled_out_gives_no_finite_loss(tmp_path):
    sure = Prediction("red", choice_logprobs=[0.0] + [-math.inf] * 15)
    run_eval(task_family="urns", predictor=lambda _: sure, max_eval_samples=20, output_dir=tmp_path)
    assert {(row["log_loss"], row["kl_bayes"]) for row in rows_of(tmp_path / "results.jsonl")} == {(None, None)}


def test_the_curves_end_at_the_results_and_a_copy_of_the_file_gives_the_same(tmp_path):
    options = BRIEF | {"info_nats": 2, "eval_strategy": "steps", "eval_steps": 2}
    results = run_train(RECIPE, output_dir=tmp_path / "run", **options)
    measures = ["log_loss", "kl_bayes", "kl_memoriser"]
    curves = pd.DataFrame(rows_of(tmp_path / "run/curves.jsonl")).query("split != 'train'")
    assert list(curves["step"]) == [2, 2, 4, 4]
    last = results[results["shots"] == results["shots"].max()]
    assert curves[measures][2:].to_numpy() == pytest.approx(last[measures].to_numpy(), abs=1e-5)
    assert "Log-loss" in (tmp_path / "run/report.html").read_text()
    run_attention(tmp_path / "run", max_eval_samples=8)

    shutil.copy(ROOT / "hf_taskdesc/urns.py", tmp_path / "mine.py")
    copied = run_train(RECIPE, task_family=f"{tmp_path}/mine.py:Urns", output_dir=tmp_path / "copy", **options)
    assert copied[measures].equals(results[measures])


def test_a_dataset_of_urns_keeps_its_references_and_a_model_is_scored_again_on_its_own_urns(tmp_path):
    data = build_family(tmp_path / "data", task_family="urns", task_options={"tasks": 8}, size=16, test_size=16)
    results = run_train(
        RECIPE, dataset_name=str(data), task_options=None, info_nats=5.545, output_dir=tmp_path / "run", **BRIEF
    )
    assert set(results["condition"]) == {"nats_5.545"}
    again = run_eval(model_name_or_path=str(tmp_path / "run"), output_dir=tmp_path / "again")
    assert list(again["kl_memoriser"]) == pytest.approx(list(results["kl_memoriser"]))


def test_the_synthetic_tasks_references_equal_brute_force():
    p, operations = 5, {"+": lambda u, v: u + v, "-": lambda u, v: u - v, "/": lambda u, v: u * pow(v, -1, 5)}

    def windows_around(value, width):
        return [(low, low + width - 1) for low in range(1, p - width + 1) if low <= value < low + width]

    def enumerated(episode, tasks, label_of):
        def answer(a, b, inputs):
            x, y = map(int, inputs.split())
            return operations[episode.metadata["op"]](a * x, b * y) % p

        weights, window = {}, episode.metadata["window"]
        for a, b in tasks:
            placed = zip(label_of(a, b), (tuple(window[:2]), tuple(window[2:])), strict=True)
            options = [(said, windows_around(value, said[1] - said[0] + 1)) for value, said in placed]
            if weight := math.prod((said in possible) / len(possible) for said, possible in options):
                weights[a, b] = sum(answer(a, b, given) == int(output) for given, output in episode.examples), weight
        weights = weights or dict.fromkeys(product(range(1, p), repeat=2), (0, 1))
        votes = np.zeros(p)
        for (a, b), (matches, weight) in weights.items():
            votes[answer(a, b, episode.query)] += weight * (matches == max(weights.values())[0])
        return votes / votes.sum()

    for nats, shots, is_arbitrary in product((0, 0.6, 1.386, 2.77), (0, 1, 3), (False, True)):
        family = make_family("synthetic", {"p": p, "split_by": "pair", "arbitrary_labels": is_arbitrary}, 0)
        episodes, trained = list(drawn(family, nats, shots, size=12)), drawn(family, 0, 0, "train", 400)
        known = {(each.metadata["a"], each.metadata["b"]) for each in trained}
        found = family.references(episodes)
        for episode, bayes, memoriser in zip(episodes, found["bayes"], found["memoriser"], strict=True):
            labels = family.labels if is_arbitrary else np.indices((4, 4)).transpose(1, 2, 0) + 1
            assert memoriser == pytest.approx(enumerated(episode, known, lambda a, b, at=labels: at[a - 1, b - 1]))
            if is_arbitrary:
                episode.metadata["window"] = [1, 4, 1, 4]
            assert bayes == pytest.approx(enumerated(episode, product(range(1, p), repeat=2), lambda a, b: (a, b)))


def test_arbitrary_labels_change_only_the_descriptions_and_name_each_pair_once():
    families = [make_family("synthetic", {"p": 5, "arbitrary_labels": flag}, 0) for flag in (False, True)]
    true, labelled = (list(drawn(family, 2.773, 2, "train", 500)) for family in families)
    assert [(each.examples, each.answers) for each in true] == [(each.examples, each.answers) for each in labelled]
    pairs = {(*each.metadata["window"], *other.metadata["window"]) for each, other in zip(true, labelled, strict=True)}
    assert len({pair[:4] for pair in pairs}) == len({pair[4:] for pair in pairs}) == len(pairs) > 8
    assert sum(pair[:4] == pair[4:] for pair in pairs) < 4


def test_a_datasets_card_gives_the_command_that_builds_it_again(tmp_path):
    sizes = ["--size", "4", "--test_size", "4"]
    assert main(["build", "urns", "--tasks", "4", "--colours", "3", *sizes, "--output_dir", str(tmp_path / "a")]) == 0
    card = (tmp_path / "a/README.md").read_text()
    (command,) = (line for line in card.splitlines() if line.startswith("taskdesc build"))
    assert main([*shlex.split(command)[1:-1], str(tmp_path / "b")]) == 0
    assert (tmp_path / "b/README.md").read_text() == card
    assert main(["build", "urns", "--tasks", "4", "--task_options", "{tasks: 8}", "--output_dir", str(tmp_path)]) == 2
