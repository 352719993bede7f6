from itertools import groupby
from types import SimpleNamespace

import pytest
from helpers import SMOL, TINY, text_episode, vicuna_tokenizer
from transformers import AutoTokenizer

from data_builders import wording
from data_builders.families.cofe import description_of
from data_builders.wording import Role
from hf_taskdesc import TaskDescError
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.models.encodings import new_encoding
from hf_taskdesc.prompts import cofe_ids
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.settings.grid import load_recipe
from hf_taskdesc.settings.predictor_parts import PromptSettings


@pytest.fixture(scope="module")
def tokenizers(tmp_path_factory):
    llama = vicuna_tokenizer(tmp_path_factory.mktemp("sentencepiece"))
    gpt2, smol = map(AutoTokenizer.from_pretrained, ("distilbert/distilgpt2", SMOL))
    return SimpleNamespace(gpt2=gpt2, llama=llama, smol=smol)


def encoding(tokenizer, form, max_length=1000, **settings):
    return TextEncoding(tokenizer, PromptSettings(prompt_format=form, **settings), max_length)


def parts(encoder, encoded, *roles):
    runs = groupby(zip(encoded.input_ids, encoded.roles, strict=True), key=lambda pair: pair[1])
    return [encoder.tokenizer.decode([id for id, _ in run]).lstrip(" ") for role, run in runs if role in roles]


CASES = [("gpt2", "plain", "\n"), ("llama", "plain", "\n"), ("llama", "vicuna", "</s>"), ("smol", "chat", "<|im_end|>")]


@pytest.mark.parametrize(("name", "form", "end"), CASES)
@pytest.mark.parametrize("answer", ["1", "10", "cat", "t i m e", "Zoë.", "{x}"])
def test_decoded_labels_are_exactly_the_answers(tokenizers, name, form, end, answer):
    encoder = encoding(getattr(tokenizers, name), form)
    encoded = encoder.encode(text_episode(answer=answer), task_label=True)
    expected = [text + end for text in ("o", "i", answer, "second letter")]
    assert parts(encoder, encoded, Role.EXAMPLE_ANSWER, Role.ANSWER, Role.LABEL) == expected
    assert encoded.roles[-1] == Role.LABEL
    assert parts(encoder, encoded, Role.DESCRIPTION) == ["Give the second letter.\n\n"]
    assert encoder.prompt(text_episode(answer=answer)).input_ids == encoded.before(Role.ANSWER)


@pytest.mark.parametrize(("name", "form", "end"), CASES)
def test_the_candidate_1_is_not_the_start_of_10(tokenizers, name, form, end):
    encoder, episode = encoding(getattr(tokenizers, name), form), text_episode(answer="10", choices=["1", "10"])
    prompt = encoder.prompt(episode, candidates=True)
    one, ten = prompt.candidates
    assert ten[: len(one)] != one
    assert prompt.input_ids + ten == encoder.encode(episode).input_ids


def test_chat_prompts_are_the_templates_own(tokenizers):
    episode = text_episode()
    expected = tokenizers.smol.apply_chat_template(wording.messages(episode), add_generation_prompt=True)
    assert encoding(tokenizers.smol, "chat").prompt(episode).input_ids == expected["input_ids"]


def test_vicunas_format_has_one_start_token_and_no_newline_between_turns(tokenizers):
    ids = encoding(tokenizers.llama, "vicuna").prompt(text_episode(description="")).input_ids
    assert [index for index, id in enumerate(ids) if id == tokenizers.llama.bos_token_id] == [0]
    text = wording.prompt_text(text_episode(description=""), "vicuna")
    turns = "USER: Input: dog ASSISTANT: o</s>USER: Input: bird ASSISTANT: i</s>USER: Input: cat ASSISTANT:"
    assert text.endswith(f"the user's questions. {turns}") and ids == tokenizers.llama(text).input_ids


def test_users_text_is_neither_a_template_nor_a_special_token(tokenizers):
    description = "Say {x} or {{ 1 + 1 }}, then <|im_end|> and %s."
    encoder = encoding(tokenizers.smol, "chat")
    ours, plain = (encoder.prompt(text_episode(description=text)).input_ids for text in (description, "Hello."))
    assert description in encoder.decode(ours)
    assert ours.count(tokenizers.smol.eos_token_id) == plain.count(tokenizers.smol.eos_token_id)


def test_a_long_prompt_is_an_error_or_loses_whole_examples_and_never_its_description(tokenizers):
    episode = text_episode()
    shorter = encoding(tokenizers.gpt2, "plain").encode(episode.with_shots(1))
    with pytest.raises(TaskDescError, match=r"row-1 does not fit: with 2 examples.*set drop_examples"):
        encoding(tokenizers.gpt2, "plain", len(shorter) + 3).encode(episode)
    fitted = encoding(tokenizers.gpt2, "plain", len(shorter) + 3, drop_examples=True).encode(episode)
    assert (fitted.input_ids, fitted.dropped_examples) == (shorter.input_ids, 1)
    with pytest.raises(TaskDescError, match="description is never cut"):
        encoding(tokenizers.gpt2, "plain", 8, drop_examples=True).encode(episode)


@pytest.mark.parametrize(("condition", "start"), [("full", [3, 12]), ("partial", [3]), ("none", [])])
def test_the_papers_ids_for_cofe(condition, start):
    task = {"category": "Phrase Recombination", "target": "agent"}
    description = description_of(*task.values(), condition)
    episode = text_episode("Zoe ran .", "ZOE", [("Al ran .", "AL")], description=description, metadata=task)
    encoder = cofe_ids.CofeEncoding(cofe_ids.CofeEncoding.new_tokenizer([episode]), PromptSettings(), 100)
    ids = encoder.encode(episode, task_label=True).input_ids
    assert ids == [*start, 101, 102, 100, 4, 101, 103, 102, 100, 4, 103, 3, 12]
    assert (encoder.decode(ids[-3:-2]), encoder.decode(ids[-2:])) == ("ZOE", "Phrase Recombination, agent")


@pytest.mark.parametrize("name", ["paper", "pairs", "equations"])
@pytest.mark.parametrize("is_mixed", [False, True])
def test_prompts_that_are_built_at_once_equal_those_built_one_by_one(name, is_mixed):
    recipe = load_recipe(TINY, {"encoding": name})
    data = load_data(recipe)
    encoding, episodes = new_encoding(recipe.prompt, data), data.tests["test"]
    episodes[1] = episodes[1].with_shots(1 if is_mixed else 3)
    assert encoding.prompts(episodes, True) == [encoding.prompt(episode, True) for episode in episodes]
