"""A task family in one file. boolean_functions.yaml has the command that sweeps it."""

import math
from itertools import combinations

import numpy as np

from hf_taskdesc import Episode, TaskFamily, WordEncoding

RELEVANT = 3
REVEALED = {"none": 0, "one_bit": 1, "all_bits": 3}  # how many of the relevant bits each level's description names


def output(bits, task):
    return str(int(2 * sum(bits[index] == "1" for index in task) > RELEVANT))


class Short(WordEncoding):
    """One token for an input and one for an output, with no separators. A tiny decoder learns that much sooner."""

    name = "short"
    input_words = output_words = staticmethod(str.split)


class Majority(TaskFamily):
    """The majority of three hidden bits. A description names none, one or all of them."""

    levels = tuple(REVEALED)
    endless = True
    encodings = (Short,)

    def __init__(self, seed, bits=6):
        self.bits = bits
        self.inputs = [format(number, f"0{bits}b") for number in range(2**bits)]
        self.tasks = list(combinations(range(bits), RELEVANT))
        shuffled = np.random.default_rng(seed).permutation(self.tasks)
        self.unseen, self.seen = np.split(shuffled, [len(shuffled) // 4])

    def episodes(self, split, shots, rng):
        tasks = self.unseen if split == "test" else self.seen
        while True:
            task = rng.permutation(tasks[rng.integers(len(tasks))]).tolist()  # in the order in which they are revealed
            *shown, query = (self.inputs[number] for number in rng.choice(len(self.inputs), shots + 1, replace=False))
            yield Episode(
                task=" ".join(map(str, sorted(task))),
                examples=[(bits, output(bits, task)) for bits in shown],
                query=query,
                answers=[output(query, task)],
                choices=["0", "1"],
                metadata={"relevant": task},
            )

    def describe(self, episode, level):
        named = episode.metadata["relevant"][: REVEALED[level]]
        return f"Relevant bits: {' '.join(map(str, named))}" if named else ""

    def contradicts(self, description, episode):
        return any(int(bit) not in episode.metadata["relevant"] for bit in description.split()[2:])

    def information(self, level):
        """The log of the factor by which a description narrows the tasks down."""
        named = REVEALED[level]
        return math.log(len(self.tasks) / math.comb(self.bits - named, RELEVANT - named))

    def references(self, episodes):
        return {"bayes": [self.bayes(episode) for episode in episodes], "chance": [0.5] * len(episodes)}

    def bayes(self, episode):
        """What a vote among all tasks that fit the prompt scores. A tie is a coin toss."""
        named = {int(bit) for bit in episode.description.split()[2:]}
        fitting = [
            task
            for task in self.tasks
            if named <= set(task) and all(output(bits, task) == shown for bits, shown in episode.examples)
        ]
        agreeing = np.mean([output(episode.query, task) == episode.answers[0] for task in fitting])
        return 0.5 if agreeing == 0.5 else float(agreeing > 0.5)
