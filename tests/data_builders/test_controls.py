import numpy as np
import pandas as pd
import pytest
from helpers import TINY, sampler_of
from scipy.stats import chi2_contingency
from transformers import AutoModelForCausalLM, AutoTokenizer

from hf_taskdesc import TaskDescError, run_eval, run_sweep, run_train
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.settings.grid import load_grid, load_recipe

P7 = TINY | {"p": 7, "info_nats": 2.197, "shots": 5}


def sample(training=False, **settings):
    return sampler_of(P7, settings, training).sample("train", 6000)


def holds(batch):
    return ((batch.window[:, ::2] <= batch.task[:, :2]) & (batch.task[:, :2] <= batch.window[:, 1::2])).all(axis=1)


def widths(batch):
    return batch.window[:, 1] - batch.window[:, 0] + 1


def test_a_wrong_description_never_holds_the_task_and_changes_nothing_else():
    plain, wrong = sample(), sample(control="wrong_description")
    assert holds(plain).all() and not holds(wrong).any()
    assert (wrong.equations == plain.equations).all() and (widths(wrong) == 2).all()


def test_an_uninformative_description_varies_and_is_independent_of_the_task():
    def independence(batch):
        return chi2_contingency(pd.crosstab(batch.window[:, 0], batch.task[:, 0])).pvalue

    control = sample(control="uninformative_description")
    assert len(np.unique(control.window, axis=0)) == 25
    assert independence(control) > 0.01 and independence(sample()) < 1e-9


def test_shuffled_labels_stay_in_their_episode_and_leave_the_query_alone():
    plain, shuffled = sample().equations, sample(control="shuffled_labels").equations
    assert (shuffled[..., :2] == plain[..., :2]).all() and (shuffled[:, -1] == plain[:, -1]).all()
    assert (np.sort(shuffled[..., 2]) == np.sort(plain[..., 2])).all() and (shuffled != plain).any((1, 2)).mean() > 0.9


@pytest.mark.parametrize(
    ("remedy", "shares"),
    [
        ({"description_dropout": 0.3}, {2: 0.7, 6: 0.3}),
        ({"mix_info_nats": [0, 1.386, 3.584]}, {1: 1 / 3, 3: 1 / 3, 6: 1 / 3}),
        ({"mix_info_nats": [1.386, 3.584], "description_dropout": 0.5}, {1: 0.25, 3: 0.25, 6: 0.5}),
    ],
)
def test_remedies_mix_levels_in_training_only(remedy, shares):
    batch = sample(training=True, **remedy)
    assert pd.Series(widths(batch)).value_counts(normalize=True).to_dict() == pytest.approx(shares, abs=0.02)
    assert holds(batch).all() and (widths(sample(**remedy)) == 2).all()


def test_description_dropout_on_a_text_task(upstream):
    options = {"task_family": "spelling", "source": f"{upstream}/instruction-induction", "model_name_or_path": "a/b"}
    data = load_data(load_recipe(options, {"description_dropout": 0.25, "max_train_samples": 400}))
    assert np.mean([row.description == "" for row in data.train]) == pytest.approx(0.25, abs=0.07)
    assert all(row.description for row in data.tests["test"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"control": "wrong_description", "info_nats": 0.811}, "at most 3 values"),
        ({"eval_info_nats": [9]}, "impossible"),
        ({"mix_info_nats": [0, 9]}, "impossible"),
        ({"eval_controls": ["wrong"]}, "wrong_description"),
        ({"description_dropout": 1.5}, "less than or equal to 1"),
    ],
)
def test_impossible_controls_name_their_cause(settings, message):
    with pytest.raises(TaskDescError, match=message):
        load_recipe(P7, settings)


def test_a_list_of_grids_is_their_union_and_an_override_reaches_all_of_them():
    recipe = TINY | {"seeds": [0, 1], "grid": [{"info_nats": [0, 1.386]}, {"info_nats": 0, "max_steps": [4, 8]}]}
    cells = [(each.data.info_nats, each.training.max_steps) for each in load_grid(recipe, {"seed": 0}).recipes()]
    assert cells == [(0, 4), (1.3863, 4), (0, 8)] and len(load_grid(recipe, {}).recipes()) == 6
    assert {each.training.max_steps for each in load_grid(recipe, {"max_steps": 2}).recipes()} == {2}
    assert [each.data.widths for each in load_grid(recipe, {"widths": [1, 2], "seed": 0}).recipes()] == [[1, 2]] * 2


def test_a_sweep_scores_and_draws_the_matrix_the_controls_and_its_variants(tmp_path):
    recipe = TINY | {"eval_info_nats": [0, 1.386], "eval_controls": ["wrong_description", "shuffled_labels"]}
    recipe["grid"] = [{"info_nats": [0, 1.386]}, {"mix_info_nats": [[0, 2.773]]}]
    results = run_sweep(recipe, output_dir=tmp_path / "sweep", workers=1).query("split == 'test'")
    plain = results[results["mix_info_nats"].isna()]
    matrix = plain[plain["control"].isna()].set_index(["train_info_nats", "info_nats"])["accuracy"]
    assert sorted(matrix.index) == [(0, 0), (0, 1.3863), (1.3863, 0), (1.3863, 1.3863)]
    assert plain[plain["probe"] == "wrong_description"]["info_nats"].tolist() == [1.3863]  # 0 nats cannot be wrong
    assert plain[plain["probe"] == "shuffled_labels"]["bayes"].max() < 0.7 < plain["bayes"].max()
    assert results[results["mix_info_nats"].notna()]["train_info_nats"].isna().all()

    (model,) = (tmp_path / "sweep/runs").glob("info_nats=0.0*")
    alone = run_eval(TINY, model_name_or_path=model, output_dir=tmp_path / "eval", eval_splits=["test"])
    assert alone["accuracy"].item() == matrix[0, 1.3863]
    for name in ("matrix", "controls", "by_task", "variants_mix_info_nats"):
        assert (tmp_path / f"sweep/figures/{name}.csv").exists()
    assert pd.read_csv(tmp_path / "sweep/figures/figure_1a.csv")["seeds"].max() == 1  # no probe is counted in it


@pytest.mark.parametrize(("encoding", "answer"), [("pairs", "{2}"), ("equations", "{0},{1}={2}")])
def test_other_tokens_learn_and_load_in_plain_transformers(encoding, answer, tmp_path):
    options = {"info_nats": 2.773, "shots": 1, "max_steps": 250, "optim": "muon", "per_device_train_batch_size": 64}
    options |= {"n_embd": 48, "muon_learning_rate": 0.02, "position_init": "factored", "logging_steps": 250}
    results = run_train(TINY, output_dir=tmp_path / "run", encoding=encoding, eval_method="generate", **options)
    assert results.set_index("split")["accuracy"]["test_seen"] > 0.6

    model, tokenizer = (kind.from_pretrained(tmp_path / "run") for kind in (AutoModelForCausalLM, AutoTokenizer))
    stored = pd.read_parquet(tmp_path / "run/predictions.parquet").query("split == 'test_seen'")
    batch = sampler_of(TINY, options).sample("test_seen", 24)
    for row, (shown, query) in zip(stored.itertuples(), batch.equations, strict=True):
        text = " ".join([*map(str, row.window), row.op, f"{{0}},{{1}} {answer}".format(*shown), "{},{}".format(*query)])
        token = model(**tokenizer(text, return_tensors="pt")).logits[0, -1].argmax()
        assert tokenizer.decode(token).rpartition("=")[2] == row.prediction

    ranked = run_eval(model_name_or_path=tmp_path / "run", output_dir=tmp_path / "ranked")
    assert ranked.set_index("split")["accuracy"]["test_seen"] > 0.6
    with pytest.raises(TaskDescError, match=f"encoding: {encoding}, and not paper"):
        run_eval(model_name_or_path=tmp_path / "run", output_dir=tmp_path / "other", encoding="paper")
