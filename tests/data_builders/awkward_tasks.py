"""A family whose text looks like templates, literals and YAML, in every form that a prompt can take."""

from dataclasses import replace

from data_builders.episodes import Episode
from data_builders.family import TaskFamily

TEXTS = ["{{ 7 * 7 }}", "{% raw %} {# x", 'it\'s "so" \\1 \\n', "[1, 2]", "10", "1", "a: b # 猫😀"]


class Awkward(TaskFamily):
    """Copy the input."""

    levels = ("plain", "none", "system", "whole", "turns", "fixed", "lm_eval")
    splits = ("train", "test")

    def __init__(self, ranked=False, ending="", scoring="exact"):
        self.choices, self.ending, self.scoring = TEXTS if ranked else (), ending, scoring

    def episodes(self, split, shots, rng):
        for text in TEXTS:
            yield Episode(
                query=text,
                answers=[text + self.ending, "1"],
                examples=[(other, other + self.ending) for other in TEXTS if other != text][:shots],
                task="copy",
                choices=self.choices,
                scoring=self.scoring,
                metadata={"prompt": "a column that TRL would act on"},
            )

    def describe(self, episode, level):
        description = ' Copy {{ query }}, "as it is".\n'
        said = [f"Say {text}" for text in (*dict(episode.examples), episode.query)]
        return {
            "plain": description,
            "system": replace(episode, description=description, description_role="system"),
            "whole": replace(episode, description=description, user_messages=["", *said[1:]]),
            "turns": replace(episode, description=description, earlier_turns=[("Hello {", "Hi }")]),
            "fixed": replace(episode, description=description, fixed_turns=[("Hello {", "Hi }")]),
        }.get(level, "")
