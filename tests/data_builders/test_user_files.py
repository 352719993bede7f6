import datetime
import json

import datasets
import openpyxl
import pandas as pd
import pytest

from data_builders.user_files.ablations import irrelevant, without_each_sentence
from data_builders.user_files.asked import read_pairs
from data_builders.user_files.descriptions import read_descriptions
from hf_taskdesc import TaskDescError, build_pairs

ROWS = [("café, noir", "007"), ('say "hi"', "NA"), ("two\nlines", "1.10")]
CSV = 'input,output\n"café, noir",007\n"say ""hi""",NA\n"two\nlines",1.10\n'
RECORDS = [{"input": given, "output": wanted} for given, wanted in ROWS]
JSONL = "\n".join(map(json.dumps, RECORDS))


def read(path, content=None, **options):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [(pair.input, *pair.outputs) for pair in read_pairs(path, **options)]


def workbook(path, *sheets):
    """A cell is a value, or a value and its number format."""
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{number}")
        for row, cells in enumerate(rows, 1):
            for column, cell in enumerate(cells, 1):
                value, form = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(row, column, value).number_format = form
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CSV),
        *((f"{encoding}.csv", CSV.encode(encoding)) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")),
        ("crlf.csv", CSV.replace("\n", "\r\n")),
        ("title.csv", "My pairs, 2026\n\n" + CSV.replace("input,output", " Input , OUTPUT ") + ",\n\n"),
        ("spaces.csv", CSV.replace('",', '" , ')),
        (
            "invisible.csv",
            "Pairs to try the new prompt on\n"
            + CSV.replace(", ", ",\xa0").replace("007", "007\0").replace("é", "e\u0301"),
        ),
        ("joined.csv", CSV + "\ufeff" + CSV),
        ("semicolons.csv", 'sep=;\nid;output;input\n1;007;café, noir\n;;\n2;NA;"say ""hi"""\n3;1.10;"two\nlines"'),
        ("tabs.txt", 'input\toutput\ncafé, noir\t007\nsay "hi"\tNA\n"two\nlines"\t1.10'),
        ("lines.jsonl", "\n" + JSONL.replace('"1.10"', "1.10").replace("\n", "\r\n\r\n")),
        ("lines.json", JSONL.replace('"input"', '"Input "')),
        ("list.json", json.dumps(RECORDS, indent=1).encode("utf-16")),
        ("wrapped.json", json.dumps({"metadata": {"n": 3}, "examples": dict(enumerate(RECORDS))})),
        ("pandas.json", pd.DataFrame(RECORDS).to_json()),
        ("table.parquet", pd.DataFrame(RECORDS).to_parquet()),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_files_as_people_save_them_read_like_a_clean_one(name, content, tmp_path):
    assert read(tmp_path / name, content) == ROWS


def test_a_plain_tsv_keeps_its_quotes(tmp_path):
    assert read(tmp_path / "a.tsv", 'input\toutput\n"Hi," he said\t5"\n') == [('"Hi," he said', '5"')]


def test_a_workbook_gives_what_it_shows(tmp_path):
    cells = [["Title"], [], [None, "Input", "Output", "When"]]
    shown = [((7, "000"), "007"), ("NA", "NA"), ((1.1, "0.00"), "1.10"), (3.0, "3"), (0.1 + 0.2, "0.3"), (True, "TRUE")]
    cells += [[None, str(n), cell, (datetime.date(2026, 1, 2), "d-mmm")] for n, (cell, _) in enumerate(shown)]
    path = workbook(tmp_path / "a.xlsx", [["Notes"]], cells)
    assert read(path) == [(str(n), text) for n, (_, text) in enumerate(shown)]


def test_an_ambiguous_workbook_names_the_cell_or_the_sheets(tmp_path):
    dated = [["input", "output"], ["a", (datetime.date(2026, 1, 2), "d-mmm")]]
    path = workbook(tmp_path / "a.xlsx", dated, [["input", "output"], ["a", "b"]])
    with pytest.raises(TaskDescError, match=r"several sheets .*S0, S1.*--sheet"):
        read(path)
    with pytest.raises(TaskDescError, match="cell B2 is a date"):
        read(path, sheet="S0")
    assert read(path, sheet="S1") == [("a", "b")]


def test_repeats_and_lists_become_alternatives(tmp_path):
    lines = '{"q": "big", "a": ["small", "tiny"]}\n{"q": "big", "a": "little"}\n{"q": 1, "a": true}'
    expected = [("big", "small", "tiny", "little"), ("1", "true")]
    assert read(tmp_path / "a.jsonl", lines, input_column="q", output_column="a") == expected


def test_a_datasets_class_labels_come_as_names(tmp_path):
    features = datasets.Features(
        {"text": datasets.Value("string"), "label": datasets.ClassLabel(names=["bad", "good"])}
    )
    datasets.Dataset.from_dict({"text": ["yay", "ugh"], "label": [1, 0]}, features).to_parquet(
        tmp_path / "test.parquet"
    )
    assert read(tmp_path, input_column="text", output_column="label") == [("yay", "good"), ("ugh", "bad")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", None, "no such file"),
        ("a.csv", "", "no column named 'input' or 'output'"),
        ("a.csv", "inputs;output\na;b", "no column named 'input'. Found: inputs, output. Did you mean 'inputs'"),
        ("a.csv", "input,output,Output\na,b,c", "two columns named 'output'"),
        ("a.csv", "input,output\n", "no rows"),
        ("a.csv", "input,output\nc,\n", "none of its rows can be used, since they have no answer"),
        ("a.csv", "input,output,\na,1,5\n", "line 2 has more cells"),
        ("a.csv", 'input,output\na,b\n"c,d\ne,f\n', "row at line 3 cannot be read"),
        ("a.jsonl", JSONL + '\n{"input": "a"', "line 4, column 14 is not valid JSON"),
        ("a.jsonl", '{"input": "a"}\n{"input": "b"}', "line 1 has no column named 'output'"),
        ("a.jsonl", '{"input": "a"}\n{"input": {"a": 1}, "output": 1}', "named 'output': 1.*hold a dict"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b"}', "only the column 'text'. Plain text"),
        ("a.jsonl", '{"input": 1, "input": 2}', "'input' twice"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.json", json.dumps({"train": RECORDS, "test": RECORDS}), "--dataset_split"),
        ("a.xlsx", b"PK\x03\x04 cut", "not a whole xlsx"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "another format"),
        ("a.parquet", b"PAR1 cut", "not a whole Parquet"),
        ("a.csv", "input,output\n" + "a,b\n" * 100_001, "more than 100,000 rows"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_file_names_its_cause(name, content, message, tmp_path):
    with pytest.raises(TaskDescError, match=f"{name}: .*{message}"):
        read(tmp_path / name, content)


def test_many_repeats_of_one_input_keep_their_order(tmp_path):
    outputs = [str(number) for number in range(20_000)]
    assert read(tmp_path / "a.csv", "input,output\n" + "".join(f"a,{each}\n" for each in outputs)) == [("a", *outputs)]


def test_a_large_file_is_refused_unread(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(TaskDescError, match="the limit is 20 MB"):
        read(tmp_path / "a.csv")


def test_descriptions_stay_text(tmp_path):
    (tmp_path / "d.yaml").write_bytes(
        'none: ""\r\nno: yes\r\n007: 1.10\r\nlong: |\r\n  Say {x}.\r\n  Café.\r\n'.encode("utf-16")
    )
    assert read_descriptions(tmp_path / "d.yaml") == {"no": "yes", "007": "1.10", "long": "Say {x}.\nCafé."}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {x}", "'a' is a dict, not text. Put the text in quotes"),
        ("a: Format: one word", "line 1 is not valid YAML.*quotes"),
        ("a: Give the # of letters", "line 1.*comment"),
        ("a: x\nb: Tag the tweet. #happy or #sad", "line 2.*comment"),
        ("a: Give the  # of letters", "line 1.*comment"),
        ('a: "Put it in \\boxed{}"', "line 1.*single quotes"),
        ('a: "Put it in \\text{}"', "line 1.*single quotes"),
        ("a: &c. are skipped", "line 1.*quotes"),
        ("a: ! Be brief", "line 1.*would drop '!'"),
        ("a: x\na: y", "'a' occurs twice"),
        ("a:", "'a' is empty"),
        ("none: Say it.", "baseline"),
        ("- Say it.", "must map names"),
    ],
)
def test_bad_descriptions_name_their_cause(text, message, tmp_path):
    (tmp_path / "d.yaml").write_text(text)
    with pytest.raises(TaskDescError, match=message):
        read_descriptions(tmp_path / "d.yaml")


def test_descriptions_may_have_comments_and_real_escapes(tmp_path):
    (tmp_path / "d.yaml").write_text("a: Be brief.  # the old one\nb: \"One\\nthen \\\\boxed{}\"\nc: '\\boxed{}'")
    assert read_descriptions(tmp_path / "d.yaml") == {"a": "Be brief.", "b": "One\nthen \\boxed{}", "c": "\\boxed{}"}


def test_ablation_leaves_out_one_sentence_at_a_time():
    found = without_each_sentence('Add 1.5, e.g. 2 gives 3.5. Say "no." Really?\n1. Be brief')
    assert [sentence for sentence, _ in found] == ["Add 1.5, e.g. 2 gives 3.5.", 'Say "no."', "Really?", "1. Be brief"]
    assert found[1][1] == "Add 1.5, e.g. 2 gives 3.5. Really?\n1. Be brief"
    assert without_each_sentence("One sentence.") == []


@pytest.mark.parametrize("text", ["Give the plural of the word.", "Reply with one word, in lower case. " * 40])
def test_a_control_is_about_as_long_as_its_description(text):
    assert len(irrelevant(text)) == pytest.approx(len(text), rel=0.1)
    assert len(irrelevant(text).split()) == pytest.approx(len(text.split()), rel=0.2)


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("gbk", "input,output\n猫,cat\n你好世界,hello world\n这部电影很好看。,正面\n谢谢,thanks\n"),
        ("cp1251", "input,output\nкошка,cat\nпривет мир,hello\n"),
        ("mac_roman", "input,output\rcafé,coffee\rthé,tea\rüber,over\r"),
        ("cp1252", "input,output\r\nDie Straße ist schön,street\r\n“Grüße” für €5,it’s cheap\r\n"),
    ],
)
def test_other_encodings_are_read_and_the_guess_is_named(encoding, text, tmp_path, capsys):
    assert read(tmp_path / "a.csv", text.encode(encoding)) == [tuple(line.split(",")) for line in text.splitlines()[1:]]
    assert "which is a guess" in capsys.readouterr().err


def test_utf_8_with_many_control_characters_is_text(tmp_path):
    rows = [(f"\x1b[31mERROR\x1b[0m disk {n} est saturé", "fail") for n in range(50)]
    assert read(tmp_path / "a.csv", "\n".join(map(",".join, [("input", "output"), *rows])).encode()) == rows


def test_the_encoding_can_be_given(tmp_path, capsys):
    content = "input,output\nżółty,yellow\n".encode("cp1250")
    assert read(tmp_path / "a.csv", content, file_encoding="cp1250") == [("żółty", "yellow")]
    assert not capsys.readouterr().err
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(TaskDescError, match=f"is not text in {wrong}"):
            read(tmp_path / "a.csv", file_encoding=wrong)


def said(*turns):
    return [{"role": role, "content": text} for role, text in turns]


CHAT = said(("system", "s"), ("user", "q"), ("assistant", "a"))


@pytest.mark.parametrize(
    ("name", "content", "pairs"),
    [
        (
            "a.tsv",
            'input\toutput\n"I go\ta\nwe ran\tb\nI stay."\tc\n',
            [('"I go', "a"), ("we ran", "b"), ('I stay."', "c")],
        ),
        ("a.json", {"input": {"0": "a", "1": "b"}, "output": {"1": "B", "0": "A"}}, [("a", "A"), ("b", "B")]),
        ("a.txt", '| input | output |\n|:--|---|\n| go | went |\n| "a | a\\|b |\n', [("go", "went"), ('"a', "a|b")]),
        ("a.jsonl", {"messages": CHAT}, [("q", "a")]),
        ("a.json", [{"input": CHAT[:2], "ideal": ["a", "b"]}], [("q", "a", "b")]),
        ("a.json", [{"prompt": CHAT[:2], "completion": CHAT[2:]}], [("q", "a")]),
        ("a.json", [{"conversations": [{"from": "human", "value": "q"}, {"from": "gpt", "value": "a"}]}], [("q", "a")]),
        (
            "a.jsonl",
            '{"input": "Bo", "output": {"n": "Zoë", "x": [1.10, null]}}',
            [("Bo", '{"n": "Zoë", "x": [1.10, null]}')],
        ),
        ("a.jsonl", {"input": "sort", "output": [[1, 2]]}, [("sort", "[1, 2]")]),
        ("a.csv", f"input,output,window\n{'x' * 140_000},b,c", [("x" * 140_000, "b")]),
    ],
    ids=lambda value: str(value)[:16],
)
def test_other_shapes_of_file(name, content, pairs, tmp_path):
    assert read(tmp_path / name, content if isinstance(content, str) else json.dumps(content)) == pairs


def test_named_columns_come_before_a_conversation(tmp_path):
    assert read(tmp_path / "a.jsonl", json.dumps({"messages": CHAT, "Input": "I", "Output": "O", "ideal": "x"})) == [
        ("I", "O")
    ]
    assert read(tmp_path / "a.jsonl", json.dumps({"messages": CHAT, "label": "L"}), output_column="label") == [
        ("q", "L")
    ]
    for option, typo in (("output_column", "lable"), ("input_column", "mesages")):
        with pytest.raises(TaskDescError, match=typo):
            read(tmp_path / "a.jsonl", **{option: typo})


def test_a_second_markdown_table_is_not_taken_for_rows(tmp_path, capsys):
    assert read(tmp_path / "a.md", "input|output\n-|-\na|b\n\nx|y\n-|-\nc|d") == [("a", "b")]
    assert "The table ends at line 3" in capsys.readouterr().err


def test_a_list_of_outputs_gets_a_notice(tmp_path, capsys):
    assert read(tmp_path / "a.jsonl", '{"input": "sort 3 1 2", "output": [1, 2, 3]}') == [("sort 3 1 2", "1", "2", "3")]
    assert "Any one item of a list is right" in capsys.readouterr().err


@pytest.mark.parametrize(("column", "name"), [("language", "a.json"), ("Task", "a.csv"), ("task", "a.parquet")])
def test_a_column_that_says_what_is_asked_is_named(column, name, tmp_path, capsys):
    def saved(inputs):
        table = pd.DataFrame({column: ["French", "Plural"], "input": inputs, "output": ["chat", "cats"]})
        getattr(table, f"to_{name[2:]}")(tmp_path / name)
        return tmp_path / name

    with pytest.raises(TaskDescError, match=f"the output for 'cat' depends on '{column}'"):
        read(saved(["cat", "cat"]))
    assert len(read(saved(["cat", "a cat"]))) == 2 and f"'{column}' is not sent" in capsys.readouterr().err


def test_a_formula_with_no_saved_value_is_named(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["input", "output"], ["a", "b"], ["=A2&1", "=B2&1"]])
    with pytest.raises(TaskDescError, match="cell A3 holds a formula with no saved value"):
        read(path)


@pytest.mark.parametrize("form", ["parquet", "folder", "dataset", "dataframe"])
def test_typed_cells_read_as_their_owner_sees_them(form, tmp_path):
    features = datasets.Features(input=datasets.Value("float32"), output=datasets.ClassLabel(names=["bad", "good"]))
    table = datasets.Dataset.from_dict({"input": [0.1, 3.0], "output": [1, 0]}, features)
    table.to_parquet(tmp_path / "test.parquet")
    frame = table.to_pandas().assign(output=pd.Categorical(["good", "bad"]))
    source = {"parquet": tmp_path / "test.parquet", "folder": tmp_path, "dataset": table, "dataframe": frame}[form]
    assert read(source) == [("0.1", "good"), ("3.0", "bad")]


def test_any_name_of_a_description_names_a_config(tmp_path):
    described = {"first": "A.", "default": "B.", "中文": "C.", "详细": "D.", "nats_high": "E."}
    build_pairs(tmp_path, source=RECORDS, descriptions=described, shots=1)
    for name, text in described.items():
        assert datasets.load_dataset(str(tmp_path), name, split="test")[0]["description"] == text
