"""Choose a challenger on the open rows. Edits and proposals are entered in one race."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from data_builders.errors import TaskDescError
from data_builders.support.terminal import status
from data_builders.user_files.descriptions import BASELINE
from data_builders.user_files.templates import FIXED, TAG, Description, WholePrompt
from hf_taskdesc.pages.sections import count, cut_short
from hf_taskdesc.results.evaluation import Answerer, Evaluation
from hf_taskdesc.search import proposals
from hf_taskdesc.search.budget import EXTRA_CALLS, MORE_CALLS
from hf_taskdesc.search.candidates import Candidate, Field, baseline_of, with_form, without_sentences
from hf_taskdesc.search.plan import Plan, entrants_for
from hf_taskdesc.search.proposals import ROWS_TO_INDUCE, Reader, Request
from hf_taskdesc.search.proposer import as_episode_set
from hf_taskdesc.search.race import OutOfCalls, Race, ask_for_good
from hf_taskdesc.search.types import Discarded, Origin, Selection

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
        self._race, self._field = Race(plan.open, model, evaluation), Field()
        self._reader = Reader(self._rows, plan.open.labels, list(map(str, described.values())))
        for name, each in described.items():
            self._field.add(Candidate(each, "yours", name=name))
        self._baseline = baseline_of(described)
        if not self._baseline.has_fixed_parts:  # which having no description would drop
            self._field.add(Candidate("", "none", name=BASELINE))
        self._proposals = 0
        self._discarded: list[Discarded] = []

    def select(self) -> Selection:
        """Enter the candidates, race them, and return the challenger with how it was chosen."""
        warnings = []
        try:
            self._enter(entrants_for(self._calls))
            self._race.run(list(self._field.candidates), self._calls - self._proposals)
        except OutOfCalls:
            warnings.append(f"Choosing stopped early. {EXTRA_CALLS}")
        if not self._race.ranking:
            raise TaskDescError(f"max_calls did not cover even one round. {EXTRA_CALLS} {MORE_CALLS}")
        return Selection(
            challenger=next(each for each in self._race.ranking if each != self._baseline).as_text(),
            candidates=[each.as_tried() for each in self._field.candidates if each.rounds],
            proposals=self._proposals,
            discarded=self._discarded,
            ranked_by_logprobs=self._race.used_logprobs,
            selection_warnings=[*warnings, *self._warnings()],
        )

    def _enter(self, places: int) -> None:
        """Add edits of the baseline, which get up to two thirds of the free places, and proposals for the rest."""
        field, baseline = self._field, self._baseline
        field.add_new([with_form(baseline)])
        room = places - len(field.candidates)
        field.add_new(without_sentences(baseline, max(2, room - room // 3 if self._proposer else room)))
        # Each proposal takes two places: as it came, and with a request for nothing but the answer.
        requests = list(map(self._request, range(max(2, (places - len(field.candidates)) // 2))))
        field.add_new(map(with_form, self._propose(requests, baseline)))
        if len(field.candidates) < 2:
            raise TaskDescError("All of the prompt is fixed, and no proposal came, so there is nothing to try.")

    def _request(self, number: int) -> Request:
        """Show the proposer some rows. Every other request also shows it the baseline's words, if there are any."""
        rows = [self._rows[index] for index in self._rng.choice(len(self._rows), ROWS_TO_INDUCE, replace=False)]
        if number % 2 and self._baseline.free_words:
            return proposals.to_rewrite(self._baseline.free_words, rows)
        return proposals.to_induce(rows, number)

    def _propose(self, requests: Sequence[Request], parent: Candidate) -> list[Candidate]:
        """Ask the proposer, and return its usable proposals as candidates in the parent's form."""
        if not self._proposer:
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
        if self._race.failed:
            yield f"While choosing, {self._race.failed:,} of {self._race.asked:,} requests failed."


def _changes_template(parent: Candidate, text: str) -> bool:
    """A whole prompt's words are a template, and only the user writes its tags."""
    if not isinstance(parent.description, WholePrompt):
        return False
    has_stray_opening = any(opening in TAG.sub("", text) for opening in ("{{", "{%", "{#"))
    # A condition may run across fixed text, and a rewrite of one stretch would break it.
    may_break_condition = bool(FIXED.search(parent.words)) and "{%" in parent.free_words
    return has_stray_opening or may_break_condition or TAG.findall(text) not in ([], TAG.findall(parent.free_words))
