"""Fine-tuning on a user's own file, and the study of its instruction."""

import json
from itertools import product

import pytest
import yaml
from helpers import ROOT, comparisons_in, rows_of
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel, set_seed

from hf_taskdesc import TaskDescError, render_prompt, run_eval, run_sweep, run_train
from hf_taskdesc.cli import main
from hf_taskdesc.settings.grid import load_recipe

RECIPE = ROOT / "recipes/own_data/instruction.yaml"
SYSTEM = "Keep secrets."


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


@pytest.fixture
def chats(tmp_path):
    def chat(n):
        turns = [SYSTEM, f"Remember {n}.", "Done.", "What was it?", f"It was {n}."]
        roles = ["system", *("user", "assistant") * 2]
        return {"messages": [{"role": role, "content": text} for role, text in zip(roles, turns, strict=True)]}

    return write(tmp_path / "chats.jsonl", map(chat, range(100, 110)))


def test_a_dry_run_marks_every_reply_and_writes_nothing(chats, tiny_llama, tmp_path, capsys):
    options = ["--dataset_name", chats, "--model_name_or_path", tiny_llama, "--output_dir", str(tmp_path / "run")]
    assert main(["train", *options, "--dry_run"]) == 0
    printed = capsys.readouterr().out
    number = printed.partition("Remember ")[2][:3]
    assert (
        f"<|im_start|>system\n{SYSTEM}<|im_end|>\n<|im_start|>user\nRemember {number}.<|im_end|>\n"
        "<|im_start|>assistant\n⟦Done.<|im_end|>⟧\n<|im_start|>user\nWhat was it?<|im_end|>\n"
        f"<|im_start|>assistant\n⟦It was {number}.<|im_end|>⟧"
    ) in printed
    assert "8 episodes to train on, and 2 in 'test'" in printed
    assert not (tmp_path / "run").exists()


def test_the_rendered_prompt_is_the_chat_templates_own(tiny_llama):
    tokenizer = AutoTokenizer.from_pretrained(tiny_llama)
    turns = {"earlier_turns": [("Hi.", "Hello.")], "user_messages": ["Well?"], "query": "Well?", "answers": ["Yes."]}
    episode = {"description": SYSTEM, "description_role": "system", "examples": [], **turns}
    roles, texts = ("system", "user", "assistant", "user"), (SYSTEM, "Hi.", "Hello.", "Well?")
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    wanted = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert render_prompt(episode, tokenizer) == wanted
    assert render_prompt(episode, tokenizer, "vicuna").endswith("USER: Well? ASSISTANT:")


def test_a_run_reports_its_loss_and_its_card_shows_the_prompt_without_the_data(chats, tiny_llama, tmp_path):
    folder, options = tmp_path / "run", {"max_steps": 1, "use_peft": True, "max_new_tokens": 2}
    run_train(dataset_name=chats, model_name_or_path=tiny_llama, output_dir=folder, **options)
    (row,) = rows_of(folder / "results.jsonl")
    assert row["answer_loss"] == pytest.approx(-row["answer_logprob"] / row["answer_tokens"])
    card = (folder / "README.md").read_text()
    assert "system\n{description}<|im_end|>\n<|im_start|>user\n{input}<|im_end|>\n<|im_start|>assistant\n" in card
    assert SYSTEM not in card and "Remember" not in card
    assert "Held-out loss" in (folder / "report.html").read_text()
    # Scored again, the model gets the same held-out rows.
    run_eval(model_name_or_path=str(folder), output_dir=tmp_path / "again", max_new_tokens=2)
    assert rows_of(tmp_path / "again/results.jsonl")[0]["answer_loss"] == pytest.approx(row["answer_loss"])


def test_the_arms_differ_only_in_the_instruction(tmp_path):
    from hf_taskdesc.data.loading import load_data

    rows = [{"instruction": "Add one.", "input": str(n), "output": str(n + 1)} for n in range(100)]
    options = {"dataset_name": write(tmp_path / "sums.jsonl", rows), "model_name_or_path": "m", "do_train": True}
    arms = [load_data(load_recipe({}, options | {"description_dropout": share})) for share in (0, 0.5, 1)]
    without = [sum(not episode.description for episode in arm.train) for arm in arms]
    assert without[0] == 0 and 25 < without[1] < 55 and without[2] == 80
    asked = [[(episode.query, episode.answers, episode.examples) for episode in arm.train] for arm in arms]
    assert asked[0] == asked[1] == asked[2]
    assert arms[0].tests == arms[1].tests == arms[2].tests


@pytest.fixture(scope="module")
def learner(tmp_path_factory):
    """A GPT-2 that is small enough to learn a task in seconds, with a token for each byte."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    symbols = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<end>"]
    tokenizer = Tokenizer(models.BPE({symbol: n for n, symbol in enumerate(symbols)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    folder = tmp_path_factory.mktemp("learner")
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="<end>").save_pretrained(folder)
    sizes = {"n_layer": 1, "n_embd": 32, "n_head": 2, "n_positions": 128, "vocab_size": len(symbols)}
    set_seed(0)
    config = GPT2Config(**sizes, eos_token_id=256, bos_token_id=256, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
    GPT2LMHeadModel(config).save_pretrained(folder)
    return str(folder)


def study(folder, learner, rows):
    """Run the recipe's arms with and without the instruction, on all weights, and return its comparisons."""
    recipe = yaml.safe_load(RECIPE.read_text()) | {"use_peft": False, "bf16": False, "learning_rate": 0.003}
    recipe |= {"num_train_epochs": 10, "seeds": [100], "max_new_tokens": 4, "test_share": 0.25}
    recipe |= {"grid": {"description_dropout": [0, 1]}}
    source = write(folder / "rows.jsonl", rows)
    run_sweep(recipe, dataset_name=source, model_name_or_path=learner, output_dir=folder / "study")
    (advice,) = comparisons_in(folder / "study", question="instruction", split="test")
    (missing,) = comparisons_in(folder / "study", question="test", arm="none", training="tuned with the instruction")
    return [(line["score"], line["baseline_score"], line["verdict"]) for line in (advice, missing)]


def test_a_planted_dependence_on_the_instruction_is_found(tmp_path, learner):
    rows = [{"instruction": it * 4, "input": str(n), "output": it} for n, it in product(range(100, 200), "xz")]
    advice, missing = study(tmp_path, learner, rows)
    assert advice == (1, 0.5, "helps") and missing[1:] == (1, "hurts")
    page = (tmp_path / "study/report.html").read_text()
    assert page.index("Keep the instruction") < page.index("each way of training") < page.index("Queries that changed")


def test_no_dependence_is_claimed_where_the_input_says_it_all(tmp_path, learner):
    rows = [
        {"instruction": "Copy", "input": f"{it * 12} {n}", "output": it} for n, it in product(range(100, 200), "xz")
    ]
    assert study(tmp_path, learner, rows)[0] == (1, 1, "inconclusive")


def test_a_predictor_that_ignores_the_instruction_does_not_depend_on_it(tmp_path):
    rows = [{"instruction": "Copy.", "input": str(n), "output": str(n)} for n in range(300)]
    options = {"dataset_name": write(tmp_path / "rows.jsonl", rows), "eval_conditions": ["all"]}
    options |= {"predictor": two_in_three, "output_dir": tmp_path / "run"}
    run_eval(descriptions={"short": "Echo."}, **options)
    found = {line["arm"]: (line["difference"], line["verdict"]) for line in comparisons_in(tmp_path / "run")}
    assert found == dict.fromkeys(("none", "short", "wrong"), (0, "inconclusive"))
    with pytest.raises(TaskDescError, match="descriptions"):
        run_eval(descriptions={"short": "Repeat."}, **options)


def two_in_three(episode):
    return episode.query if int(episode.query) % 3 else "no"


def test_a_model_that_learned_nothing_gives_no_advice(tmp_path, learner, capsys):
    rows = [{"instruction": "Copy", "input": str(n), "output": str(n)} for n in range(100, 120)]
    run_train(
        dataset_name=write(tmp_path / "rows.jsonl", rows),
        model_name_or_path=learner,
        eval_conditions=["all"],
        max_steps=1,
        max_new_tokens=4,
        output_dir=tmp_path / "run",
    )
    assert "undertrained. So we cannot tell" in " ".join(capsys.readouterr().out.split())


def test_rows_with_no_input_may_share_an_answer_and_overlong_ones_are_left_out(tmp_path, learner, capsys):
    rows = [
        {"instruction": f"Is {n} even?" + " " * 200 * (n % 10 == 0) + "Say.", "input": "", "output": "No"}
        for n in range(40)
    ]
    options = {"dataset_name": write(tmp_path / "rows.jsonl", rows), "model_name_or_path": learner, "max_new_tokens": 4}
    arms = ({}, {"description_dropout": 1}, {"condition": "none"})
    counts = [run_train(dry_run=True, **arm, **options).iloc[0] for arm in arms]
    ((trained, tested),) = {(each["train"], each["test"]) for each in counts}
    assert 28 <= trained < 32 and 0 < tested <= 8
    assert "exceed the limit of 128 tokens" in " ".join(capsys.readouterr().err.split())

    trained = run_train(max_steps=1, eval_conditions=["none"], output_dir=tmp_path / "run", **options)
    assert set(trained["n"]) == {counts[0]["test"]}
    assert "held-out rows have no input" in (tmp_path / "run/report.html").read_text()
    again = run_eval(model_name_or_path=str(tmp_path / "run"), max_new_tokens=4, output_dir=tmp_path / "again")
    assert list(again["split"]) == ["test"] and set(again["n"]) == {counts[0]["test"]}
