import hashlib
import json

import pytest
from helpers import free_port
from servers import serving

from data_builders.families.upstream import Upstream
from hf_taskdesc import TaskDescError
from hf_taskdesc.cli import main

CONTENT = b'{\n"a": 1}'


@pytest.fixture
def origin(tmp_path):
    """Its commit is new in each test, and so is its cache."""
    return Upstream("copy", "owner/repo", tmp_path.name, {"data/known.json": hashlib.sha256(CONTENT).hexdigest()})


def test_a_file_is_downloaded_once_from_the_pinned_commit(origin, monkeypatch):
    asked = []
    with serving(lambda request: asked.append(request.path) or (200, CONTENT)) as url:
        monkeypatch.setenv("TASKDESC_SOURCE_URL", url)
        assert [origin.read("data/known.json", None, json.loads) for _ in range(2)] == [{"a": 1}] * 2
    assert asked == [f"/owner/repo/{origin.commit}/data/known.json"]


@pytest.mark.parametrize(
    ("name", "response", "message"),
    [
        ("known", (404, b""), "Cannot download .*404"),
        ("known", (200, CONTENT[:4], {"Content-Length": 99}), "Cannot download .*IncompleteRead"),
        ("known", (200, b'{"a": 2}'), "truncated or altered: its checksum"),
        ("unknown", (200, CONTENT[:4]), "truncated or altered"),
    ],
)
def test_a_bad_download_names_the_file_and_is_not_kept(name, response, message, origin, monkeypatch):
    responses = [response, (200, CONTENT)]
    with serving(lambda _: responses.pop(0)) as url:
        monkeypatch.setenv("TASKDESC_SOURCE_URL", url)
        with pytest.raises(TaskDescError, match=message) as error:
            origin.read(f"data/{name}.json", None, json.loads)
        assert f"data/{name}.json" in str(error.value) and "--source" in str(error.value)
        assert origin.read(f"data/{name}.json", None, json.loads) == {"a": 1}


def test_a_local_copy_may_have_other_line_endings(origin, tmp_path):
    (tmp_path / "copy/data").mkdir(parents=True)
    (tmp_path / "copy/data/known.json").write_bytes(CONTENT.replace(b"\n", b"\r\n"))
    for source in (tmp_path, tmp_path / "copy"):
        assert origin.read("data/known.json", source, json.loads) == {"a": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("cofe", "Cannot download"),
        ("spelling --source copy", "second_word_letter.json is missing"),
        ("cofe --source copy", "only_primitive_coverage.json is truncated or altered"),
        ("cofe --source copy --variant low_complexity", "low_complexity.json is truncated or altered (line 1"),
    ],
)
def test_a_failed_build_leaves_no_dataset(options, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TASKDESC_SOURCE_URL", f"http://127.0.0.1:{free_port()}")
    (tmp_path / "copy/cofe").mkdir(parents=True)
    for name in ("only_primitive_coverage", "low_complexity"):
        (tmp_path / f"copy/cofe/{name}.json").write_text('{"context": "inp')
    assert main(["build", *options.split(), "--output_dir", "out"]) == 2
    printed = capsys.readouterr().err
    assert message in printed and "pass its folder as --source" in printed
    assert [path.name for path in tmp_path.iterdir()] == ["copy"]
