"""Show one example as the model will see it, for the `--dry_run` of `taskdesc train` and `taskdesc eval`."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import groupby, islice

import numpy as np
import pandas as pd
from transformers import GenerationConfig

from data_builders.episodes import Episode
from data_builders.support.terminal import notice, say
from data_builders.user_files.own_data import OwnData
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.listening.anchor_prompts import from_file, under_other_instructions
from hf_taskdesc.models.encodings import add_turn_end, encoding_for, new_encoding
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.predictors.predictor import CheckedPredictor
from hf_taskdesc.prompts.encoding import Encoding
from hf_taskdesc.run.fitting import load_fitting_data
from hf_taskdesc.run.held_out import rows_to_leave_out, without_rows
from hf_taskdesc.settings.recipe import Recipe
from hf_taskdesc.store.trained_on import TrainedOn
from hf_taskdesc.training.collate import collate

_MOST_PARTS = 8


def show_example(recipe: Recipe) -> pd.DataFrame:
    """Print the first training example with its loss marked, and the counts. Return the counts as one row."""
    data = load_fitting_data(recipe)
    encoding, stop_token = _encoding(recipe, data)
    by_row = [encoding.parts(episode, recipe.training.task_prediction) for episode in data.training_sample]
    shown = [_tokens(recipe, part, encoding, stop_token) for part in by_row[0][:_MOST_PARTS]]
    sample = [_tokens(recipe, parts[len(parts) // 2], encoding, stop_token) for parts in by_row]
    say("A training example, as the model sees it. The tokens between ⟦ and ⟧ are in the loss.\n")
    if len(by_row[0]) > 1:
        say(
            f"The chat template rewrites earlier turns, so this row makes {len(by_row[0]):,} examples, which show each "
            f"reply as it was written.{f' Here are the first {_MOST_PARTS}.' * (len(by_row[0]) > _MOST_PARTS)}\n"
        )
    for tokens in shown:
        say(_marked(tokens, encoding) + "\n")
    tested, scored = _tested(data)
    counts = {
        "train": len(data.train) if isinstance(data.train, Sequence) else None,
        **tested,
        "tokens": float(np.mean([len(tokens) for tokens in sample])),
        "tokens_in_loss": float(np.mean([sum(in_loss for _, in_loss in tokens) for tokens in sample])),
    }
    trained = "Endless episodes" if counts["train"] is None else f"{counts['train']:,} episodes"
    say(
        f"{trained} to train on, and {scored}.\n"
        f"This example has {len(shown[-1]):,} tokens, of which {sum(in_loss for _, in_loss in shown[-1]):,} are in the "
        f"loss. The means of {len(sample)} examples are {counts['tokens']:,.0f} and {counts['tokens_in_loss']:,.0f}."
    )
    if recipe.training.anchor_weight:
        path = recipe.training.anchor_prompts
        anchored = from_file(path, data.training_sample) if path else under_other_instructions(data.training_sample)
        for episode in islice(anchored, 1):
            say(f"The anchor holds the model to its base on prompts such as {episode.query!r}.")
    for remark in set(encoding.remarks) - set(data.warnings):
        notice(remark)
    return pd.DataFrame([counts])


def show_prompt(recipe: Recipe) -> pd.DataFrame:
    """Print the first prompt to score, and the counts. Return the counts as one row."""
    data = load_fitting_data(recipe)
    data, warnings = without_rows(data, rows_to_leave_out(data, TrainedOn.of_model(recipe.predictor)))
    for warning in warnings:
        notice(warning)
    predictor = CheckedPredictor.of(recipe.predictor, run_data=data)
    say(f"A prompt, as the model sees it:\n\n{predictor.preview(data.example.with_shots(recipe.eval_shots[-1]))}\n")
    tested, scored = _tested(data)
    say(f"There are {scored}.")
    return pd.DataFrame([tested])


def _tested(data: Data) -> tuple[dict[str, int], str]:
    """Count each split's rows to score, and put that into words."""
    count_rows = data.family.count_rows if isinstance(data.family, OwnData) else len
    tested = {split: count_rows(episodes) for split, episodes in data.tests.items()}
    scored = " and ".join(f"{count:,} in '{split}'" for split, count in tested.items())
    scoring = " and ".join(sorted({episode.scoring for episode in data.test_episodes()}))
    return tested, f"{scored} to score, with {scoring} scoring"


def _encoding(recipe: Recipe, data: Data) -> tuple[Encoding, int | None]:
    """Give the encoding and the stop token that training would use, without loading any weights."""
    if not recipe.model.model_name_or_path:
        return new_encoding(recipe.prompt, data, recipe.training.task_prediction), None
    source = locate(recipe.model)
    encoding = encoding_for(source.tokenizer(), source.config, recipe.prompt, data, recipe.training.task_prediction)
    generation = GenerationConfig.from_model_config(source.config)
    with suppress(OSError):  # a model need not have that file
        generation = GenerationConfig.from_pretrained(source.base, revision=source.base_revision)
    if not (recipe.adapter.use_peft or source.is_adapter):
        add_turn_end(generation, encoding)
    return encoding, encoding.stop_token(generation)


def _tokens(recipe: Recipe, episode: Episode, encoding: Encoding, stop_token: int | None) -> list[tuple[int, bool]]:
    """List the tokens, each with whether it is in the loss. They come from the batch that training would get."""
    batch = collate([episode], encoding, recipe.training.task_prediction, stop_token)
    read = batch["input_ids"][0].tolist()
    targets = dict(zip(batch["positions"][0].tolist(), batch["targets"][0].tolist(), strict=True))
    tokens = [(read[0], False)]
    for position, following in enumerate([*read[1:], None]):
        target = targets.get(position)
        if target is not None:
            tokens.append((target, True))
        if following is not None and following != target:  # a stop token is taught, and never read
            tokens.append((following, False))
    return tokens


def _marked(tokens: list[tuple[int, bool]], encoding: Encoding) -> str:
    """Decode ever longer beginnings, since a token's spacing may depend on the one before."""
    shown, ids, done = [], [], 0
    for in_loss, run in groupby(tokens, key=lambda token: token[1]):
        ids += [token for token, _ in run]
        text = encoding.tokenizer.decode(ids, clean_up_tokenization_spaces=False)
        shown.append(f"⟦{text[done:]}⟧" if in_loss else text[done:])
        done = len(text)
    return "".join(shown)
