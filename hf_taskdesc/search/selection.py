"""Choose a challenger on the open rows. Each generation is bred from the last one's leaders, and raced."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from data_builders.errors import TaskDescError
from data_builders.terminal import status
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.templates import FIXED, TAG, Description, WholePrompt
from hf_taskdesc.pages.sections import count, cut_short
from hf_taskdesc.results.evaluation import Answerer, Evaluation
from hf_taskdesc.search import proposals
from hf_taskdesc.search.budget import EXTRA_CALLS, MORE_CALLS
from hf_taskdesc.search.candidates import Candidate, Field, baseline_of, combined, with_form, without_sentences
from hf_taskdesc.search.plan import MOST_GENERATIONS, Generation, Plan, first_generation, later_generation
from hf_taskdesc.search.proposals import FAILURES_TO_REWRITE, ROWS_TO_INDUCE, Reader, Request
from hf_taskdesc.search.proposer import as_episode_set
from hf_taskdesc.search.race import OutOfCalls, Track, ask_for_good
from hf_taskdesc.search.types import Discarded, Origin, Selection

_LEADERS = 2  # go on to the next generation
_NO_PROPOSAL = {"failed": "the request failed", "refused": "the proposer refused"}


class Selector:
    """The part of a search that chooses the challenger. It keeps only the plan's open share, never the sealed one."""

    def __init__(
        self,
        plan: Plan,
        described: Mapping[str, Description],
        model: Answerer,
        proposer: Answerer | None,
        evaluation: Evaluation,
    ) -> None:
        self._rows, self._calls = plan.open_rows, plan.selection_calls
        self._proposer, self._evaluation = proposer, evaluation
        self._rng = np.random.default_rng([plan.settings.seed, 1])
        self._track, self._field = Track(plan.open, model, evaluation), Field()
        self._reader = Reader(self._rows, plan.open.labels, list(map(str, described.values())))
        self._own = [self._field.add(Candidate(each, "yours", name=name)) for name, each in described.items()]
        self._baseline = baseline_of(described)
        if not self._baseline.has_fixed_parts:  # which having no description would drop
            self._field.add(Candidate("", "none", name=BASELINE))
        self._proposals, self._inductions = 0, 0
        self._discarded: list[Discarded] = []

    def select(self) -> Selection:
        """Race until the calls or the ideas run out, and return the challenger with how it was chosen."""
        warnings = []
        try:
            self._race()
        except OutOfCalls:
            warnings.append(f"Choosing stopped early. {EXTRA_CALLS}")
        if not self._track.ranking:
            raise TaskDescError(f"max_calls did not cover even one round. {EXTRA_CALLS} {MORE_CALLS}")
        return Selection(
            challenger=next(each for each in self._track.ranking if each != self._baseline).as_text(),
            candidates=[each.as_tried() for each in self._field.candidates if each.rounds],
            proposals=self._proposals,
            discarded=self._discarded,
            ranked_by_logprobs=self._track.used_logprobs,
            selection_warnings=[*warnings, *self._warnings()],
        )

    def _race(self) -> None:
        first = first_generation(self._calls)
        self._track.race(self._first(first), first.calls - self._proposals, first.finalists)
        for number in range(1, MOST_GENERATIONS):
            proposed_before = self._proposals
            wanted = later_generation(number, self._calls, self._calls - self._track.asked - self._proposals)
            if not wanted or len(entrants := self._bred(wanted)) <= _LEADERS:
                return
            self._track.race(entrants, wanted.calls - (self._proposals - proposed_before), wanted.finalists)

    def _first(self, wanted: Generation) -> list[Candidate]:
        """Return the first entrants: the user's texts, none, edits of the baseline, and proposals from examples.

        Edits get up to two thirds of the free places, and proposals the rest. Each kind gets at least two.
        """
        field, baseline = self._field, self._baseline
        field.add_new([with_form(baseline)], 1)
        room = wanted.entrants - len(field.candidates)
        for_edits = max(2, room - room // 3 if self._proposer else room)
        added = field.add_new(without_sentences(baseline, for_edits), for_edits)
        field.add_new((combined(baseline, other) for other in self._own[1:]), for_edits - len(added))
        self._propose(self._to_induce(max(2, wanted.entrants - len(field.candidates))), baseline)
        if len(field.candidates) < 2:
            raise TaskDescError("All of the prompt is fixed, and no proposal came, so there is nothing to try.")
        return list(field.candidates)

    def _bred(self, wanted: Generation) -> list[Candidate]:
        """Return the next entrants: the leaders, and edits and rewrites of the best.

        Edits get half the free places, or more to narrow a drop.
        """
        leaders, room = self._track.ranking[:_LEADERS], wanted.entrants - _LEADERS
        parent = next(each for each in leaders if each.origin != "none")
        other = next(each for each in leaders if each is not parent)
        drops = sorted(without_sentences(parent), key=self._merit_of_dropping, reverse=True)
        edits = [*drops[:1], with_form(parent), combined(parent, other), *drops[1:]]
        added = self._field.add_new(self._narrower_drops(parent), room - 1)
        added += self._field.add_new(edits, (room - room // 2 if self._proposer else room) - len(added))
        return [*leaders, *added, *self._propose(self._to_rewrite(parent, room - len(added)), parent)]

    def _narrower_drops(self, parent: Candidate) -> list[Candidate]:
        """Where the parent lacks a run of sentences, drop each one alone, since only one may have done harm."""
        source = next((each for each in self._field.candidates if each.name in parent.parents), parent)
        return [each for each in without_sentences(source) if set(each.left_out) < set(parent.left_out)]

    def _merit_of_dropping(self, candidate: Candidate) -> float:
        """Return the best score so far without the same sentence, or 1 so that one never dropped comes first."""
        earlier = (each for each in self._field.candidates if set(candidate.left_out) & set(each.left_out))
        return max((each.rounds[-1]["accuracy"] for each in earlier if each.rounds), default=1.0)

    def _to_induce(self, number: int) -> list[Request]:
        requests = []
        for _ in range(number):
            rows = [self._rows[index] for index in self._rng.choice(len(self._rows), ROWS_TO_INDUCE, replace=False)]
            requests.append(proposals.to_induce(rows, self._inductions))
            self._inductions += 1
        return requests

    def _to_rewrite(self, parent: Candidate, number: int) -> list[Request]:
        """Return requests that each show other failures. Induce anew if those run out or the parent has no words."""
        failures = self._track.failures(parent)
        if not failures:
            return []
        shuffled = [failures[index] for index in self._rng.permutation(len(failures))] if parent.free_words else []
        starts = range(0, len(shuffled), FAILURES_TO_REWRITE)[:number]
        requests = [proposals.to_rewrite(parent.free_words, shuffled[at : at + FAILURES_TO_REWRITE]) for at in starts]
        return requests + self._to_induce(number - len(requests))

    def _propose(self, requests: Sequence[Request], parent: Candidate) -> list[Candidate]:
        """Ask the proposer, and return its usable proposals as candidates in the parent's form."""
        if not (self._proposer and requests):
            return []
        status(f"Asking for {count(len(requests), 'proposal')}.")
        try:
            table = ask_for_good(self._evaluation, self._proposer, as_episode_set(requests))
        except TaskDescError as error:
            raise TaskDescError(f"The proposer gave an error. {error}") from error
        self._proposals += len(requests)
        added = []
        for request, reply in zip(requests, table.fillna({"raw": ""}).itertuples(), strict=True):
            text, reason = self._reader.read(request, reply.raw, reply.ended_at_limit)
            origin: Origin = "rewritten" if request.rewritten else "induced"
            candidate = parent.reworded(text, origin)
            if reply.status in _NO_PROPOSAL:
                text, reason = reply.raw, _NO_PROPOSAL[reply.status]
            elif reason is None and _changes_template(parent, text):
                reason = "it would change the template's tags"
            elif reason is None and not self._field.is_new(candidate):
                reason = "it is a duplicate"
            if reason:
                self._discarded.append({"text": cut_short(text.strip(), 1000), "reason": reason})
            else:
                added.append(self._field.add(candidate))
        return added

    def _warnings(self) -> Iterator[str]:
        if self._proposals and len(self._discarded) == self._proposals:
            reasons = dict.fromkeys(each["reason"] for each in self._discarded)
            is_down = list(reasons) == [_NO_PROPOSAL["failed"]]
            advice = f"The first: {self._discarded[0]['text']}" if is_down else "Name a stronger proposer_model."
            yield (
                f"Nothing usable came from the proposer: all {self._proposals} proposals were discarded "
                f"({'; '.join(reasons)}), so only edits were tried. {advice}"
            )
        if self._track.failed:
            yield f"While choosing, {self._track.failed:,} of {self._track.asked:,} requests failed."


def _changes_template(parent: Candidate, text: str) -> bool:
    """A whole prompt's words are a template, and only the user writes its tags."""
    if not isinstance(parent.description, WholePrompt):
        return False
    has_stray_opening = any(opening in TAG.sub("", text) for opening in ("{{", "{%", "{#"))
    # A condition may run across fixed text, and a rewrite of one stretch would break it.
    may_break_condition = bool(FIXED.search(parent.words)) and "{%" in parent.free_words
    return has_stray_opening or may_break_condition or TAG.findall(text) not in ([], TAG.findall(parent.free_words))
