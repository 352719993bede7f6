"""Load a run's episodes, without those rows of a user's own data that the model has no room for."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress

from data_builders.controls import BatchedEpisodes, take
from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.terminal import notice, progress_bar
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.data.run_data import Data, Tests
from hf_taskdesc.models.encodings import encoding_for
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.prompts.encoding import DoesNotFit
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
    """Load the data, and leave out and count overlong rows. Cutting one short would teach half an answer."""
    data = load_data(recipe)
    if not (recipe.has_own_data and recipe.predictor.is_local and recipe.prompt.encoding in ("auto", "text")):
        return data
    source = locate(recipe.model)
    encoding = encoding_for(source.tokenizer(), source.config, recipe.prompt, data)

    def fits(episode: Episode, *builders: Callable[[Episode], object]) -> bool:
        try:
            return all(build(episode) for build in builders)
        except DoesNotFit:
            return False

    def rows_where(split: str, episodes: Sequence[Episode], checks: Iterable[bool]) -> list[int]:
        kept = []
        with progress_bar("Measuring rows", len(episodes), disable=len(episodes) < _MANY_ROWS) as bar:
            for is_kept in checks:
                kept.append(is_kept)
                bar.update()
        limit = f"the limit of {encoding.max_length:,} tokens"
        if not any(kept):
            raise TaskDescError(f"No row of '{split}' fits {limit}, with room for its answer.")
        if not all(kept):
            first, many = episodes[kept.index(False)].id, kept.count(False)
            notice(f"Rows of '{split}' that are left out, since they exceed {limit}: {many:,}. The first is {first}.")
        return list(compress(range(len(kept)), kept))

    # A row is measured with its instruction, and in every test, so that all arms of a study keep the same rows.
    every_test = zip(data.tests["test"], *(probe.tests["test"] for probe in data.probes), strict=True)
    checks = (all(fits(each, encoding.encode, encoding.prompt) for each in alike) for alike in every_test)
    tested = rows_where("test", data.tests["test"], checks)

    def kept(tests: Tests) -> Tests:
        return {"test": [tests["test"][row] for row in tested]}

    if isinstance(train := data.train, Sequence):
        fullest = data.family.levels[-1]
        told = (
            replace(each, description=each.description or str(data.family.describe(each, fullest))) for each in train
        )
        trained = rows_where("train", train, (fits(each, encoding.encode) for each in told))
        train = train if len(trained) == len(train) else _Chosen(train, trained)
    probes = [replace(probe, tests=kept(probe.tests)) for probe in data.probes]
    return replace(data, train=train, tests=kept(data.tests), probes=probes)
