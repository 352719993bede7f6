"""How many tokens a reply is given, and when it needs more."""

from data_builders.episodes import Episode
from hf_taskdesc.config.settings import PromptSettings
from hf_taskdesc.scoring import reasoning
from hf_taskdesc.scoring.replies import NEXT_TURN, answer_text, parse_reply
from hf_taskdesc.scoring.scorers import is_right, scorer_of

# Limits on a reply, in tokens, for when `reply_length` has cut one off and the user has set no limit.
MORE_ROOM = (1024, 8192)
_WORKED_LENGTH = 512


def reply_length(episode: Episode, settings: PromptSettings) -> int:
    """The first limit on a reply, in tokens, of which a text never has more than it has bytes."""
    if settings.max_new_tokens:
        return settings.max_new_tokens
    if episode.worked:
        return _WORKED_LENGTH
    spare = 16 if scorer_of(episode).reads == "line" else 64
    return max(len(answer.encode()) for answer in episode.answers) + spare


def needs_more_room(episode: Episode, raw: str, may_think: bool) -> bool:
    """Whether a reply that our own limit ended should be asked for again, with a higher one.

    A model that `may_think` can send its reasoning with no opening mark, so any wrong reply may be the start of that.
    """
    prediction = parse_reply(episode, raw, was_cut=True)
    if prediction.status == "cut_off":
        return True
    if NEXT_TURN.search(raw):
        return False
    if is_right(episode, prediction):
        _, has_ended = answer_text(episode, raw)
        return not has_ended
    return may_think and reasoning.final_part(raw) == raw
