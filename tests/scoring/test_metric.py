import evaluate
import pytest

from hf_taskdesc import QueryAccuracy, metric_path


@pytest.mark.parametrize("make", [QueryAccuracy, lambda: evaluate.load(metric_path())])
def test_the_metric_works_directly_and_through_evaluate(make, monkeypatch):
    monkeypatch.setattr(evaluate.config, "HF_EVALUATE_OFFLINE", True)
    metric = make()
    metric.add(prediction=3, reference=3)
    metric.add_batch(predictions=["1", "big", "x"], references=["10", ["large", "big"], "x"])
    assert metric.compute() == {"accuracy": 0.75}


@pytest.mark.parametrize(
    ("scoring", "prediction", "answer", "expected"),
    [
        ("exact", " 7\n", "7", 1),
        ("exact", "7", "007", 0),
        ("exact", "Cat", "cat", 0),
        ("normalised", "“Cat.”", "cat", 1),
        ("normalised", "-1", "1", 0),
        ("normalised", "1.10", "1.1", 0),
        ("normalised", "?", "!", 0),
        ("normalised", "b a", "a b", 0),
        ("word_set", "Potion, pot.", "pot potion", 1),
        ("word_set", "pot", "pot potion", 0),
        ("contains", "It is 1.", "1", 1),
        ("contains", "It is 10.", "1", 0),
        ("contains", "It is 1.5", "1", 0),
        ("contains", "concatenate", "cat", 0),
    ],
)
def test_scoring(scoring, prediction, answer, expected):
    result = QueryAccuracy().compute(predictions=[prediction], references=[answer], scoring=scoring)
    assert result == {"accuracy": expected}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"predictions": [], "references": []}, "at least one"),
        ({"predictions": ["a"], "references": ["a", "b"]}, "1 predictions but 2 references"),
        ({"predictions": [None], "references": ["None"]}, "cannot be None"),
        ({"predictions": ["a"], "references": ["a"], "scoring": "fuzzy"}, "not 'fuzzy'"),
    ],
)
def test_bad_input_is_an_error(inputs, message):
    with pytest.raises(ValueError, match=message):
        QueryAccuracy().compute(**inputs)
