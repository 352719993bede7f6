"""Input past a stated limit is refused before the heavy libraries load, within 2 GB of address space."""

import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import TINY, python

from hf_taskdesc import TaskDescError, run_train
from hf_taskdesc.cli import main

SCRIPT = """
import contextlib, io, json, resource, sys
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)
from hf_taskdesc.cli import main

found = []
for command in json.loads(sys.argv[1]):
    with contextlib.redirect_stderr(io.StringIO()) as said:
        found.append([main([*command.split(), "--output_dir", "out"]), said.getvalue(), "torch" in sys.modules])
print(json.dumps(found))
"""
AUDIT = "--descriptions examples/past_tense.yaml --model_name_or_path m"
HUNDRED = " ".join(map(str, range(1, 101)))
REFUSED = {
    "train --config aliases.yaml": "aliases expand beyond the limit",
    "train --config itself.yaml": "aliases expand beyond the limit",
    "sweep --config seeds.yaml": "more than 25,000 keys and values",
    "train --config large.yaml": "larger than 1 MB",
    f"sweep --seeds {HUNDRED} --learning_rate {HUNDRED} --max_steps {HUNDRED}": "1,000,000 is too many for cells",
    "train --max_steps 1 --shots 100000 --distinct_inputs false": "100,000 is too many for shots",
    "train --max_steps 1 --max_eval_samples 1000000000": "too many for examples to score",
    "train --max_steps 1 --per_device_train_batch_size 1000000000": "too many for examples to train on",
    "train --max_train_samples 1000000000": "too many for examples to train on",
    "train --max_steps 1 --n_layer 1000000": "too many for n_layer",
    "train --max_steps 1 --p 1000003": "p is at most 5000",
    "build synthetic --shots 1000000000 --distinct_inputs false": "too many for shots",
    "build synthetic --size 1000000000": "too many for rows in a dataset",
    f"audit examples/past_tense.csv {AUDIT} --repeats 1000000000": "too many for repeats",
    f"audit examples/past_tense.csv {AUDIT} --concurrency 100000": "too many for concurrency",
    "audit examples/past_tense.csv --descriptions long.yaml --model_name_or_path m --ablate": "many for descriptions",
    f"audit rows.parquet {AUDIT}": "more than 100,000 rows",
    f"audit repeats.parquet {AUDIT}": "the limit is 200 MB",
    f"audit rows.xlsx {AUDIT}": "more than 100,000 rows",
}


def write_inputs(folder):
    levels = "".join(f"  a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(9))
    (folder / "aliases.yaml").write_text(f"max_steps: 1\nrequest_options:\n  a0: &a0 [x]\n{levels}")
    (folder / "itself.yaml").write_text("request_options: &a {b: *a}")
    (folder / "seeds.yaml").write_text(f"seeds: {list(range(100_000))}")
    (folder / "large.yaml").write_text("#" * 1_000_001)
    (folder / "long.yaml").write_text("long: " + "Do it well. " * 20_000)
    pq.write_table(pa.table({"input": range(100_001), "output": range(100_001)}), folder / "rows.parquet")
    repeated = pa.DictionaryArray.from_arrays([0] * 5000, ["x" * 10**6])
    pq.write_table(pa.table({"input": range(5000), "output": repeated}), folder / "repeats.parquet", store_schema=False)

    book = openpyxl.Workbook()
    book.active.append(["input", "output"])
    book.save(folder / "header.xlsx")
    rows = "".join(f'<row r="{n}"><c r="A{n}"><v>{n}</v></c><c r="B{n}"><v>1</v></c></row>' for n in range(2, 100_003))
    with zipfile.ZipFile(folder / "header.xlsx") as source, zipfile.ZipFile(folder / "rows.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", f"{rows}</sheetData>".encode()))


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("limits"))
    found = json.loads(python("-c", SCRIPT, json.dumps(list(REFUSED)), cwd=folder))
    assert not (folder / "out").exists()
    return dict(zip(REFUSED, found, strict=True))


@pytest.mark.parametrize("command", REFUSED, ids=lambda command: command[-45:])
def test_input_past_a_limit_is_refused(command, outcomes):
    status, said, has_imported_torch = outcomes[command]
    assert status == 2 and REFUSED[command] in said and not has_imported_torch


@pytest.mark.parametrize("value", ["!!bool x", "!!int x", "!!timestamp x", "!!float ''", "!!set x", "{[a]: b}"])
def test_bad_yaml_names_its_line(value, tmp_path, capsys):
    (tmp_path / "r.yaml").write_text(f"p: 5\nbf16: {value}")
    assert main(["train", "--config", str(tmp_path / "r.yaml")]) == 2
    assert "line 2 is not valid YAML" in capsys.readouterr().err


def test_a_tracker_that_is_not_installed_is_named(tmp_path):
    with pytest.raises(TaskDescError, match="pip install clearml"):
        run_train(TINY, report_to="clearml", output_dir=tmp_path)
