"""Load a run's episodes, without those rows of a user's own data that the model cannot be given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from data_builders.episodes import Episode
from data_builders.errors import TaskDescError
from data_builders.families.controls import BatchedEpisodes, take
from data_builders.support.terminal import notice, noticed, progress_bar
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.left_out import LeftOut, Unusable
from data_builders.user_files.own_data import VALIDATION, OwnData
from hf_taskdesc.data.loading import load_data
from hf_taskdesc.data.run_data import Data, Probe, at_level
from hf_taskdesc.models.encodings import encoding_for
from hf_taskdesc.models.pretrained import locate
from hf_taskdesc.prompts.template import Unwritable
from hf_taskdesc.settings.families import OTHER_LEVEL
from hf_taskdesc.settings.recipe import Recipe

_MANY_ROWS = 500


@dataclass(frozen=True)
class _Chosen(BatchedEpisodes):
    episodes: Sequence[Episode]
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitems__(self, indices: Sequence[int]) -> list[Episode]:
        return list(take(self.episodes, [self.rows[index] for index in indices]))


def load_fitting_data(recipe: Recipe) -> Data:
    """Load the data, and leave out and count rows that are too long, or that the chat template cannot write.

    Cutting a row short would teach half an answer. A training row is measured with its own instruction, and a test
    row at every level. So all arms of a study keep the same rows.
    """
    with noticed() as of_the_file:  # a sweep's cells log to files, so the report has to tell these
        data = load_data(recipe)
    if not isinstance(family := data.family, OwnData):
        return data
    remarks: Sequence[str] = ()
    if recipe.predictor.is_local and recipe.prompt.encoding in ("auto", "text"):
        source = locate(recipe.model)
        encoding = encoding_for(source.tokenizer(), source.config, recipe.prompt, data)

        def check_test(episode: Episode) -> None:
            for level in family.levels:
                encoding.encode(described := family.describe(episode, level))
                encoding.prompt(described)

        if isinstance(train := data.train, Sequence):
            rows = _usable(
                lambda each: encoding.parts(family.describe(each, family.levels[-1])), train, "train", family
            )
            data = data if len(rows) == len(train) else replace(data, train=_Chosen(train, rows))
        if data.validation:
            rows = _usable(
                lambda each: (encoding.encode(each), encoding.prompt(each)), data.validation, VALIDATION, family
            )
            data = replace(data, validation=[data.validation[row] for row in rows])
        rows = _usable(check_test, data.tests["test"], "test", family)
        tests, *probed = (
            {"test": [each["test"][row] for row in rows]} for each in (data.tests, *(p.tests for p in data.probes))
        )
        probes = [replace(probe, tests=its) for probe, its in zip(data.probes, probed, strict=True)]
        data, remarks = replace(data, tests=tests, probes=probes), list(encoding.remarks)
    warnings = [*family.left_out.sentences, *remarks]
    for warning in warnings:
        notice(warning)
    return replace(data, warnings=[*of_the_file, *warnings])


def tested_as_trained(data: Data, recipe: Recipe) -> Data:
    """Test a model that never sees its prompt without it. Its test with the prompt becomes a probe.

    This comes after the fingerprints are taken, since stored runs are known by those of the tests with the prompt.
    """
    if not recipe.drops_prompt or data.example.condition == BASELINE:
        return data
    bare = {split: at_level(data.family, episodes, BASELINE) for split, episodes in data.tests.items()}
    others = [probe for probe in data.probes if next(iter(probe.tests.values()))[0].condition != BASELINE]
    return replace(data, tests=bare, probes=[*others, Probe(OTHER_LEVEL, recipe.probes.control, data.tests)])


def _usable(check: Callable[[Episode], object], episodes: Sequence[Episode], split: str, family: OwnData) -> list[int]:
    kept, faults = [], LeftOut()
    with progress_bar("Measuring rows", len(episodes), disable=len(episodes) < _MANY_ROWS) as bar:
        for row, episode in enumerate(episodes):
            try:
                check(episode)
                kept.append(row)
            except Unusable as fault:
                faults.add(fault, family.row_of(episode).where)
            bar.update()
    if 2 * faults.count(Unwritable) > len(episodes):  # the template is then at fault, and not the rows
        raise TaskDescError(f"Most rows of '{split}' do not suit the chat template. {' '.join(faults.sentences)}")
    if not kept:
        raise TaskDescError(f"No row of '{split}' is left. {' '.join(faults.sentences)}")
    family.left_out.merge(faults)
    return kept
