"""Measure finished runs' attention and their accuracy with the description knocked out, for `taskdesc attention`."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import PreTrainedModel
from transformers.utils import logging

from data_builders.episodes import Episode, Scorer
from data_builders.errors import TaskDescError, at_least
from data_builders.family import TaskFamily
from data_builders.store.folder import OutputFolder
from data_builders.store.records import read_rows, write_rows
from data_builders.support.files import Folder
from data_builders.support.terminal import progress_bar, say
from data_builders.wording import SEGMENTS, Role
from hf_taskdesc.models import memory
from hf_taskdesc.predictors import decoding, exactness
from hf_taskdesc.predictors.local import LocalPredictor
from hf_taskdesc.run.report.attention import attention_sentence
from hf_taskdesc.run.report.page import draw_report
from hf_taskdesc.run.stored import opened, run_of
from hf_taskdesc.settings.conversion import plugin_names
from hf_taskdesc.store import runs
from hf_taskdesc.sweep.record import SweepRecord


def run_attention(
    run_dir: Folder,
    max_eval_samples: int = 256,
    *,
    task_family: str | type[TaskFamily] | None = None,
    scoring: str | Scorer | None = None,
    trust_remote_code: bool = False,
) -> pd.DataFrame:
    """Measure a finished run, each of a sweep's, or a checkpoint, as `taskdesc attention` does.

    Writes `attention.jsonl` and any report, and returns the file's rows. Runs that were measured before are kept.
    If the run has a `task_family` or a `scoring` of your own, name it here too: a folder's word alone runs no code.
    For the same reason, a model with code of its own needs `trust_remote_code` here too.
    """
    at_least(1, max_eval_samples=max_eval_samples)
    folder, named = Path(run_dir).expanduser(), plugin_names(task_family=task_family, scoring=scoring)
    if (folder / runs.AUDIT).exists():
        raise TaskDescError(f"{folder} is an audit. Use `taskdesc build pairs` and `taskdesc eval`, and give that run.")
    finished = [folder] if run_of(folder) else _finished_in(folder)
    rows = []
    logging.disable_progress_bar()
    with progress_bar("Attention", len(finished)) as bar, memory.explained():
        for run in finished:
            kept = read_rows(run / runs.ATTENTION) if (run / runs.ATTENTION).exists() else []
            if not kept or kept[0]["max_eval_samples"] != max_eval_samples:
                measured = _measure(run, max_eval_samples, named, trust_remote_code, bar.update)
                write_rows(run / runs.ATTENTION, list(measured))
            rows += read_rows(run / runs.ATTENTION)
            bar.update(len({row["run_id"] for row in rows}) - bar.n)
    write_rows(folder / runs.ATTENTION, rows)
    if run_of(folder):  # a checkpoint has no results to report on
        say(f"{attention_sentence(pd.DataFrame(rows[-1:]))}\nRows: {folder / runs.ATTENTION}")
    else:
        draw_report(folder, named)
    return pd.DataFrame(rows)


def _finished_in(folder: Path) -> list[Path]:
    whole = OutputFolder.at(folder)
    cells = SweepRecord.stored(folder).started() if whole.kind == "sweep" else [whole]
    if finished := [cell.path for cell in cells if cell.kind == "run" and runs.is_finished(cell.path)]:
        return finished
    raise TaskDescError(f"{folder} holds no finished run. Give the output_dir of `taskdesc train`, `eval` or `sweep`.")


def _measure(
    run: Path, size: int, named: Collection[str], trust_remote_code: bool, advance: Callable[[float], object]
) -> Iterator[dict[str, object]]:
    """Yield a run's rows of `attention.jsonl`, one for each number of examples.

    The shares are for the first split, which is the unseen tasks unless the recipe leaves them out.
    """
    no_probes = dict.fromkeys(("eval_conditions", "eval_info_nats", "eval_controls"))
    stored = opened(run, named, trust_remote_code=trust_remote_code, **no_probes)
    recipe, data, predictor = stored.recipe, stored.data, stored.predictor
    splits = sorted(data.tests)
    for shots in recipe.eval_shots:
        tests = {split: [row.with_shots(shots) for row in _spread(data.tests[split], size)] for split in splits}
        row = {"run_id": stored.run_id, "seed": recipe.training.seed, "condition": data.example.condition}
        row |= {"info_nats": data.info_nats, "shots": shots, "split": splits[0], "n": len(tests[splits[0]])}
        row |= attention_shares(*_weights(predictor, tests[splits[0]])) | {"max_eval_samples": size}
        for split, episodes in tests.items():
            for name, knockout in (("accuracy", False), ("knockout_accuracy", True)):
                scores = replace(predictor, knockout=knockout).scores(episodes)
                row[name + split.removeprefix("test")] = float(np.mean(scores)) if scores else None
                advance(1 / (2 * len(splits) * len(recipe.eval_shots) + 1))
        yield row


def _spread(episodes: list[Episode], size: int) -> list[Episode]:
    """Pick evenly spaced episodes, since a text dataset is sorted by task."""
    return [episodes[index] for index in np.linspace(0, len(episodes) - 1, min(size, len(episodes)), dtype=int)]


@torch.no_grad()
def _weights(predictor: LocalPredictor, episodes: Sequence[Episode]) -> tuple[list[np.ndarray], list[list[int]]]:
    """Return the attention weights from each prompt's last token, as [layer, token], and its tokens' roles."""
    model, encoded = predictor.model, [predictor.encoding.encode(episode) for episode in episodes]
    prompts = [each.before(Role.ANSWER) for each in encoded]
    found = {}
    if predictor.is_exact and max(map(len, prompts)) <= exactness.window_of(model.config):
        # The last token is read on its own, so that only its weights are kept.
        for rows, state in decoding.read_prompts(model, [prompt[:-1] for prompt in prompts], predictor.batch_size):
            state = decoding.read(model, state, [prompts[row][-1:] for row in rows], output_attentions=True)
            for row, weights, mask in zip(rows, _from_last_token(model, state.attentions), state.mask, strict=True):
                found[row] = weights[:, mask.bool().cpu()].numpy()
    else:
        for row, prompt in enumerate(prompts):
            output = model(
                input_ids=torch.tensor([prompt], device=model.device), output_attentions=True, use_cache=False
            )
            found[row] = _from_last_token(model, getattr(output, "attentions", None))[0].numpy()
    roles = [each.roles[: len(prompt)] for each, prompt in zip(encoded, prompts, strict=True)]
    return [found[row] for row in range(len(prompts))], roles


def _from_last_token(model: PreTrainedModel, attentions: Sequence[torch.Tensor | None] | None) -> torch.Tensor:
    """Return the last token's attention weights as [row, layer, token], averaged over heads."""
    layers = [layer for layer in attentions or () if layer is not None]
    if getattr(model, "_is_stateful", False) or len(layers) < model.config.get_text_config().num_hidden_layers:
        raise TaskDescError(
            "This model does not return attention weights for every layer. In a hybrid or state-space model, the "
            "description reaches the answer by other ways too, so shares and a knockout would mislead."
        )
    return torch.stack([layer[:, :, -1].cpu().double().mean(dim=1) for layer in layers], dim=1)


def attention_shares(weights: Sequence[np.ndarray], roles: Sequence[Sequence[int]]) -> dict[str, Any]:
    """Return the share of attention that each segment gets, as a mean over prompts.

    Each prompt has its `weights` as [layer, token], averaged over heads, and its tokens' `roles`.
    A start token or a chat template's preamble is in no segment. The three shares are of the rest, and sum to 1.
    """
    masks = [np.array([np.isin(row, kinds) for kinds in SEGMENTS.values()], dtype=float).T for row in roles]
    sums = np.stack([weight @ mask for weight, mask in zip(weights, masks, strict=True)])  # [prompt, layer, segment]
    later = np.stack([weight[:, 1:] @ mask[1:] for weight, mask in zip(weights, masks, strict=True)])
    tokens = np.stack([mask.sum(axis=0) for mask in masks])
    shares = _shares(sums.mean(axis=1))
    views = {
        "": shares,
        "uniform_": _shares(tokens),
        "without_first_": _shares(later.mean(axis=1)),
        "tokens_": tokens.mean(axis=0),
        "by_layer_": _shares(sums).T,
    }
    row = {view + name: values[i].tolist() for view, values in views.items() for i, name in enumerate(SEGMENTS)}
    row |= {f"per_token_{name}": row[name] / count if (count := row[f"tokens_{name}"]) else None for name in SEGMENTS}
    return row | {"opening": max(0.0, round(1 - float(sums.sum(axis=2).mean()), 5))}


def _shares(sums: np.ndarray) -> np.ndarray:
    return (sums / np.maximum(sums.sum(axis=-1, keepdims=True), 1e-30)).mean(axis=0)
