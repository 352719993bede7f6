"""A key reaches the server that it is for, and no other server, no stored file and no commit on the Hub."""

import json

import pytest
from helpers import TINY, on_a_hub
from servers import Hub, completion, serving

from data_builders.store.secrets import without_secrets
from hf_taskdesc import TaskDescConfig, TaskDescError, TaskDescTrainer, run_audit, run_eval
from hf_taskdesc.predictors.client import Client
from hf_taskdesc.settings.grid import load_grid
from hf_taskdesc.settings.identity import differences
from hf_taskdesc.settings.predictor_parts import EndpointSettings

PLANTED = "planted-0123"
EVAL = {"model_name_or_path": "m", "p": 5, "shots": 1, "max_eval_samples": 2}


def test_another_server_gets_nothing_from_openais_variables(tmp_path, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", PLANTED)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Key: {PLANTED}")
    sent = []
    with serving(lambda request: sent.append(str(request.headers)) or completion("1")) as url:
        run_eval(EVAL, endpoint=url, output_dir=tmp_path / "default")
        assert sent and PLANTED not in "".join(sent)
        run_eval(EVAL, endpoint=url, output_dir=tmp_path / "named", api_key_env="OPENAI_API_KEY")
    assert f"Authorization: Bearer {PLANTED}" in sent[-1] and sent[-1].count(PLANTED) == 1


@pytest.mark.parametrize(
    ("url", "gets_it"),
    [
        *[("https://api.openai.com/v1", True), ("https://eu.api.openai.com/v1", True)],
        *[("http://api.openai.com/v1", False), ("https://api.openai.com.example/v1", False)],
        *[("https://example/api.openai.com", False), ("https://notapi.openai.com/v1", False)],
    ],
)
def test_only_openais_own_host_would_get_its_key(url, gets_it, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", PLANTED)
    client = Client(EndpointSettings(endpoint=url), lambda _: None)  # it sends nothing until it is asked
    assert (PLANTED in client._http.headers["Authorization"]) == gets_it


@pytest.mark.parametrize(
    "options",
    [
        *({name: PLANTED} for name in ("jwt", "key", "token", "apiKey", "x-api-key", "client_secret", "judge_key")),
        *({name: PLANTED} for name in ("api_key_2", "token_value", "pwd", "pass", "secret_word")),
        *({"a": text + PLANTED} for text in ("https://host/x?api_key=", "X-Api-Key: ", "host=a password=")),
        {"api_keys": [PLANTED, PLANTED]},
        {"headers": {"Authorization": PLANTED}},
        {"credentials": {"user": PLANTED}},
        {"note": f"use hf_{PLANTED}"},
        {"url": f"https://user:{PLANTED}@host"},
        {"other": f"{PLANTED}_a1B2c3D4e5F6g7H8i9J0k1L2"},
        {"copied": f"from {PLANTED}-in-the-environment"},
    ],
    ids=str,
)
def test_a_secret_is_hidden_in_any_mapping(options, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", f"{PLANTED}-in-the-environment")
    hidden = without_secrets({"any_options": options})
    assert PLANTED not in json.dumps(hidden) and without_secrets(hidden) == hidden


def test_ordinary_options_are_kept_and_hidden_ones_never_merge_cells():
    options = {"answer_key": "final", "max_tokens": 5, "eos_token": "</s>", "model": "claude-3-5-sonnet-20241022"}
    options["schema"] = {"properties": {"authorization": {"enum": ["approved", "rejected"]}}}
    assert without_secrets({"scoring_options": options}) == {"scoring_options": options}
    for name, text in (("revision", "a1" * 20), ("key", ""), ("key", "a long one"), ("secret_word", "cat")):
        first, second = ({"scoring_options": {name: text + letter}} for letter in "ab")
        assert differences(without_secrets(first), second) and not differences(without_secrets(first), first)
    with pytest.raises(TaskDescError, match="differ only where request_options seems to hold a key"):
        load_grid(TINY, {"request_options": [{"api_key": "a"}, {"api_key": "b"}]}).recipes()


@pytest.mark.parametrize("key", ["hf_" + "aB3" * 11, "sk-0123456789", "gsk_" + "a1" * 20])
@pytest.mark.parametrize("endpoint", [None, "http://127.0.0.1:9"])
def test_a_key_in_place_of_its_variable_is_refused_and_not_repeated(key, endpoint, tmp_path):
    with pytest.raises(TaskDescError, match="the name of a variable") as error:
        run_audit(
            "examples/past_tense.csv",
            {"a": "Go."},
            model_name_or_path="m",
            endpoint=endpoint,
            api_key_env=key,
            output_dir=tmp_path,
        )
    assert key not in str(error.value) and not list(tmp_path.iterdir())


def test_a_token_among_the_trainers_loading_options_is_refused(tiny_gpt2, tmp_path):
    with pytest.raises(TaskDescError, match="may hold no key"):
        TaskDescTrainer(tiny_gpt2, TaskDescConfig(output_dir=tmp_path, model_init_kwargs={"token": PLANTED}))


PLUGINS = """
from hf_taskdesc import Episode, TaskFamily

class Family(TaskFamily):
    levels, splits = ["none", "full"], ["train", "test"]

    def __init__(self, jwt, colour):
        assert jwt == "planted-0123"

    def episodes(self, split, shots, rng):
        return [Episode(query=f"{split} {number}", answers=["yes"], task="agree") for number in range(8)]

    def describe(self, episode, level):
        return "Agree." * (level == "full")

class Scorer:
    def __init__(self, api_keys):
        assert api_keys == ["planted-0123"]

    def __call__(self, prediction, answers):
        return 1.0

def predict(episode, access_token):
    return "yes"
"""
PUBLISH = """
import pathlib, pytest, transformers
import hf_taskdesc as td

KEY, here = "planted-0123", pathlib.Path.cwd()
family = {"task_family": f"{here}/plugins.py:Family", "task_options": {"jwt": KEY, "colour": "crimson"}}
scorer = {"scoring": f"{here}/plugins.py:Scorer", "scoring_options": {"api_keys": [KEY]}}
small = {"shots": 0, "n_layer": 1, "n_embd": 8, "n_head": 1, "max_steps": 2, "save_steps": 1, "disable_tqdm": True}

class Plant(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        for name in (".env", "job.sh", "secrets.yaml", "run.log", "notes.json", "figures/a.csv", "checkpoint-2/.env"):
            (path := pathlib.Path(args.output_dir, name)).parent.mkdir(exist_ok=True)
            path.write_text(KEY + " by the user")

td.build_family("out/data", **family, shots=0, push_to_hub="me/data")
push = {"push_to_hub": True, "hub_strategy": "all_checkpoints", "hub_always_push": True}
for _ in range(2):
    td.run_train(small, **family, **scorer, **push, output_dir="out/run", hub_model_id="me/run", callbacks=[Plant()])
with pytest.raises(td.TaskDescError, match="task_options held a key"):
    td.run_eval(model_name_or_path="out/run", output_dir="out/refused", task_family=family["task_family"], **scorer)
predictor = {"predictor": "plugins.py:predict", "predictor_options": {"access_token": KEY}}
td.run_eval(**family, **predictor, shots=0, output_dir="out/eval")
paths = {"dataset_name": f"{here}/out/data", "model_name_or_path": f"{here}/out/run"}
td.run_train(small, **paths, condition="full", output_dir="out/further")

args = td.TaskDescConfig(output_dir="out/own", max_steps=2, save_steps=1, hub_model_id="me/own", hub_token=KEY, **push)
rows = [{"query": "train 1", "answers": ["yes"]}]
trainer = td.TaskDescTrainer("out/run", args, train_dataset=rows, callbacks=[Plant()])
trainer.train()
trainer.push_to_hub()
"""


def test_a_planted_secret_reaches_no_stored_file_and_no_commit(tmp_path):
    (tmp_path / "plugins.py").write_text(PLUGINS)
    on_a_hub(hub := Hub(), PUBLISH, tmp_path)
    for repo in ("me/run", "me/own"):
        assert {"model.safetensors", "README.md", "checkpoint-2/optimizer.pt"} <= hub.files(repo).keys()
    published = [item for commits in hub.commits.values() for files in commits.values() for item in files.items()]
    assert not [name for name, content in published if PLANTED.encode() in content]
    stored = [path for path in tmp_path.glob("out/**/*") if path.is_file() and b"by the user" not in path.read_bytes()]
    assert not [path for path in stored if PLANTED.encode() in path.read_bytes()]
    cards = "".join((tmp_path / "out" / name / "README.md").read_text() for name in ("data", "run", "further"))
    assert "task_options" in cards and "crimson" not in cards and tmp_path.name not in cards
