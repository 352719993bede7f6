"""The two theorems of the paper's Appendix F, for a one-layer model with one token each for description and examples.

`candidates` is Ra·Rb, `examples` is n_e, and `inputs` is S_e, the number of possible inputs: 100 at p = 11.
"""


def relative_gains(candidates: float, examples: int, inputs: int = 100) -> tuple[float, float]:
    """Theorem 1: the description's attention gain over the examples, and theirs over the description."""
    ratio = _ratio(candidates, examples, inputs)
    return ratio**2 - 1, ratio**-2 - 1


def description_share(candidates: float, examples: int, inputs: int = 100) -> float:
    """What Theorem 1 implies for the description's part of the attention on description and examples."""
    ratio = _ratio(candidates, examples, inputs)
    return ratio / (1 + ratio)


def learning_speeds(candidates: float, examples: int, inputs: int = 100) -> tuple[float, float]:
    """Theorem 2: how fast the attention logits of description and examples move, up to a common factor.

    As printed, which is Ra·Rb times what the proof's own substitution gives.
    """
    return (1 - candidates**2) / candidates**3, examples**2 / (candidates * inputs**2)


def _ratio(candidates: float, examples: int, inputs: int) -> float:
    """P(d|n) / P(e|n)"""
    return inputs / (candidates * examples)
