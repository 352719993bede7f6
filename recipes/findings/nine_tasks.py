"""The family of cofe_nine_tasks.yaml."""

import numpy as np

from data_builders.families.cofe import CATEGORIES, TARGETS, Cofe, episode_of, read_cases


class NineTasks(Cofe):
    """CoFE with three training tasks in each category. The fourth is one that the same seed of `cofe` holds out."""

    def episodes(self, split, shots, rng):
        usual_test = super().episodes("test", shots, rng)
        draws = np.random.default_rng(self.seed)
        unseen = {
            draws.choice(sorted({each.task for each in usual_test if each.metadata["category"] == category}))
            for category in CATEGORIES
        }
        if split == "test":
            return [each for each in usual_test if each.task in unseen]
        queries = {each.query for each in super().episodes(split, shots, rng)}
        cases = [case for case in read_cases(self.variant, self.source) if case.query in queries]
        episodes = [episode_of(case, target, shots) for case in cases for target in TARGETS]
        return [each for each in episodes if each.task not in unseen]
