"""Load a run's episodes, without those rows of a user's own data that the model has no room for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from data_builders.controls import BatchedEpisodes, take
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.family import TaskFamily
from data_builders.terminal import notice, progress_bar
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.data.run_data import Data
from hf_taskdesc.models.encodings import encoding_for
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.prompts.encoding import DoesNotFit, Encoding
from hf_taskdesc.settings.recipe import Recipe

_MANY_ROWS = 5000


@dataclass(frozen=True)
class _Chosen(BatchedEpisodes):
    episodes: Sequence[Episode]
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitems__(self, indices: Sequence[int]) -> list[Episode]:
        return list(take(self.episodes, [self.rows[index] for index in indices]))


def load_fitting_data(recipe: Recipe) -> Data:
    """Load the data, and leave out and count overlong rows. Cutting one short would teach half an answer.

    A training row is measured with its own instruction, and a test row at every level. So all arms of a study keep
    the same rows.
    """
    data = load_data(recipe)
    if not (recipe.has_own_data and recipe.predictor.is_local and recipe.prompt.encoding in ("auto", "text")):
        return data
    source = locate(recipe.model)
    encoding, levels = encoding_for(source.tokenizer(), source.config, recipe.prompt, data), data.family.levels
    is_testable = partial(_fits, data.family, levels, [encoding.encode, encoding.prompt])
    tested = _rows_where(is_testable, data.tests["test"], "test", encoding)
    tests, *probed = (
        {"test": [each["test"][row] for row in tested]} for each in (data.tests, *(p.tests for p in data.probes))
    )
    data = replace(
        data, tests=tests, probes=[replace(p, tests=its) for p, its in zip(data.probes, probed, strict=True)]
    )
    if not isinstance(data.train, Sequence):
        return data
    trained = _rows_where(partial(_fits, data.family, levels[-1:], [encoding.encode]), data.train, "train", encoding)
    return data if len(trained) == len(data.train) else replace(data, train=_Chosen(data.train, trained))


def _fits(
    family: TaskFamily, levels: Sequence[str], builders: Sequence[Callable[[Episode], object]], episode: Episode
) -> bool:
    try:
        for description in {str(family.describe(episode, level)) for level in levels}:
            for build in builders:
                build(replace(episode, description=description))
    except DoesNotFit:
        return False
    return True


def _rows_where(
    fits: Callable[[Episode], bool], episodes: Sequence[Episode], split: str, encoding: Encoding
) -> list[int]:
    kept, left_out = [], []
    with progress_bar("Measuring rows", len(episodes), disable=len(episodes) < _MANY_ROWS) as bar:
        for row, episode in enumerate(episodes):
            if fits(episode):
                kept.append(row)
            else:
                left_out.append(episode.id)
            bar.update()
    limit = f"the limit of {encoding.max_length:,} tokens"
    if not kept:
        raise TaskDescError(f"No row of '{split}' fits {limit}, with room for its answer.")
    if left_out:
        notice(f"Rows that are left out, since they exceed {limit}: {len(left_out):,}. The first is {left_out[0]}.")
    return kept
