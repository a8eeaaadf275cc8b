"""The shipped control plane as a set of states, with a queue that tries everything in turn."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import permutations
from typing import Final, NamedTuple

from forewarn_contract.policy.document import GroupPolicy
from forewarn_control.core.answers import decision_for
from forewarn_control.core.decide import Amendment, decide
from forewarn_control.core.members.reports import absorb
from forewarn_control.core.queue.outlook import Outlook
from forewarn_control.core.rolls.orders import order_for, with_order
from forewarn_control.core.state.rows import GroupRow, GroupState, Member, Placement
from forewarn_control.core.state.rules import Rules
from forewarn_protocol.events import Event
from forewarn_protocol.sync import Decision, EventReport, Mark, Picture, SyncAnswer, SyncRequest
from forewarn_sim.virtual import hostile
from forewarn_sim.virtual.search import rows, tokens
from forewarn_sim.virtual.search.agents import Answer, Report
from forewarn_sim.virtual.search.tokens import A_MINUTE_AGO, NOW, VERSION, Renaming

PLACEMENT: Final = Placement("web", "web")
# So that a pass comes after the report that it reads.
PASS_AT: Final = NOW + 0.001


class Grant(NamedTuple):
    event: Event
    is_release: bool


class Pass(NamedTuple):
    plane: "Plane"
    # What the queue tried, in words.
    tried: str = ""
    granted: tuple[Grant, ...] = ()
    # For each VM in order: the numbers that the pass made stale. Empty if there are none.
    gone_stale: tuple[Renaming, ...] = ()


@dataclass(eq=False)
class Plane:
    state: GroupState
    # The VMs that make no more calls.
    dead: frozenset[str]
    _known: "Planes"
    _passes: dict[Hashable, Sequence[Pass]] = field(default_factory=dict)
    _answers: dict[Report, Answer | None] = field(default_factory=dict)

    @cached_property
    def known_forced(self) -> frozenset[str]:
        """The VMs whose last report shows an event that is past its last moment, or has started."""
        return frozenset(
            vm.name
            for vm in self.state.members.values()
            if any(
                each.event.started or each.event.not_before == tokens.DUE
                for each in vm.picture.events
            )
        )

    @cached_property
    def released(self) -> frozenset[str]:
        return frozenset(key for key, each in self.state.events.items() if each.is_approved)

    def decides(self) -> Sequence[Pass]:
        return self._remembered(None, lambda: self._all_passes(self.state))

    def takes(self, report: Report) -> Sequence[Pass]:
        return self._remembered(report, lambda: self._all_passes(self._with(report)))

    def is_amended(self, amendment: Amendment) -> Sequence[Pass]:
        return self._remembered(amendment, lambda: self._all_passes(self.state, amendment))

    def gives_back(self) -> Sequence[Pass]:
        def passes() -> Iterator[Pass]:
            for key in (key for key, each in self.state.events.items() if each.admission):
                took, after = self._try(self.state, None, hostile.give_back, [key])
                if took:
                    yield self._pass(self.state, after, took)

        return self._remembered("give back", passes)

    def with_dead(self, dead: frozenset[str]) -> "Plane":
        return self._changed(("dead", dead), lambda: self.state, dead)

    def a_minute_later(self) -> "Plane":
        def age(member: Member) -> Member:
            older = frozenset({(tokens.RECENTLY, A_MINUTE_AGO)})
            picture = replace(member.picture, events=tokens.renamed(member.picture.events, older))
            return replace(member, picture=picture, last_heard=A_MINUTE_AGO)

        def aged() -> GroupState:
            return replace(self.state, members={k: age(m) for k, m in self.state.members.items()})

        return self._changed("minute", aged, self.dead)

    def with_numbers(self, renaming: Renaming) -> "Plane":
        return self._changed(renaming, partial(tokens.renamed, self.state, renaming), self.dead)

    def answer_to(self, report: Report) -> Answer | None:
        """None unless the report is the VM's latest here, since an answer follows its call."""
        if report not in self._answers:
            member = self.state.members[report.picture.vm.vm_id]
            stored = member.picture, member.version_seen
            is_latest = stored == (self._as_stored(report.picture), report.version_seen)
            self._answers[report] = self._known.answer(self.state, member) if is_latest else None
        return self._answers[report]

    def _remembered(self, cause: Hashable, passes: Callable[[], Iterator[Pass]]) -> Sequence[Pass]:
        if cause not in self._passes:
            self._passes[cause] = tuple(passes())
        return self._passes[cause]

    def _changed(
        self, cause: Hashable, state: Callable[[], GroupState], dead: frozenset[str]
    ) -> "Plane":
        def passes() -> Iterator[Pass]:
            yield Pass(self._known.of(rows.standard(state(), dead, {}), dead))

        return self._remembered(cause, passes)[0].plane

    def _all_passes(self, state: GroupState, amendment: Amendment | None = None) -> Iterator[Pass]:
        """A pass for each choice and order of events to try that the guard does not refuse."""
        attempt = partial(self._try, state, amendment, hostile.push)
        took, after = attempt(None)
        results = {took: after}
        keys = sorted(after.events) if took else []
        # A refused try changes nothing. So trying all the events in every order, and taking each
        # prefix of those that succeeded, gives every possible choice.
        results.update(attempt(order) for order in list(permutations(keys))[1:])
        for part in sorted({each[:length] for each in results for length in range(len(each) + 1)}):
            yield self._pass(state, results.get(part) or attempt(part)[1], part)

    def _try(
        self,
        state: GroupState,
        amendment: Amendment | None,
        act: hostile.Act,
        keys: Sequence[str] | None,
    ) -> tuple[tuple[str, ...], GroupState]:
        """With no `keys`, it tries every event. Returns the keys whose try changed anything."""
        took: list[str] = []

        def queue(outlook: Outlook) -> None:
            chosen = sorted(outlook.draft.events) if keys is None else keys
            took.extend(key for key in chosen if act(outlook.guard, key))

        after = decide(state, self._known.rules, amendment, queue).state
        return tuple(took), after

    def _pass(self, before: GroupState, after: GroupState, took: Sequence[str]) -> Pass:
        gone_stale, old = rows.outdated(before, after), _grants(before)
        return Pass(
            self._known.of(rows.standard(after, self.dead, gone_stale), self.dead),
            " and then ".join(key[:8] for key in took),
            tuple(each for key, each in _grants(after).items() if key not in old),
            tuple(gone_stale.values()) if any(gone_stale.values()) else (),
        )

    def _as_stored(self, picture: Picture) -> Picture:
        def numbered(report: EventReport) -> EventReport:
            tracked = self.state.events.get(report.event.key)
            if (
                tracked
                and tracked.admission
                and report.admission == tokens.admission_of(tracked.key)
            ):
                return replace(report, admission=tracked.admission.number)
            return report

        picture = replace(picture, events=tuple(map(numbered, picture.events)))
        tickets = [each for each in self.state.tickets.values() if each.vm_id == picture.vm.vm_id]
        return with_order(picture, tickets)

    def _with(self, report: Report) -> GroupState:
        state, vm_id = self.state, report.picture.vm.vm_id
        picture = self._as_stored(report.picture)
        request = SyncRequest(mark=Mark(1), picture=picture, version_seen=report.version_seen)
        policy = state.group_row.policy or self._known.rules.agent_policy
        absorbed = absorb(
            state.members.get(vm_id), request, PLACEMENT, state.group_row, policy, NOW
        )
        return replace(state, members={**state.members, vm_id: absorbed.member})


class Planes:
    """Every state that the group's rows have been found in."""

    def __init__(self, policy: GroupPolicy) -> None:
        self.rules = Rules(now=PASS_AT, policy=policy)
        self.known: dict[Hashable, Plane] = {}
        self._answers: dict[str, Answer] = {}
        self.first = self.of(GroupState(group_row=GroupRow(group=PLACEMENT.group)), frozenset())

    def of(self, state: GroupState, dead: frozenset[str]) -> Plane:
        return self.known.setdefault((rows.gist(state), dead), Plane(state, dead, self))

    def answer(self, state: GroupState, member: Member) -> Answer:
        def decision_on(key: str) -> Decision:
            decision = decision_for(member, state.events[key])
            return replace(decision, admission=decision.admission and tokens.admission_of(key))

        tickets = [each for each in state.tickets.values() if each.vm_id == member.vm_id]
        body = SyncAnswer(
            mark=Mark(),
            stored=Mark(),
            acknowledged=Mark(),
            group=state.name,
            version=VERSION,
            time=NOW,
            next_call_s=tokens.MINUTE_S,
            spread_s=0,
            policy=state.group_row.policy or member.policy,
            decisions=tuple(decision_on(each.event.key) for each in member.picture.events),
            turn=order_for(tickets, member.picture),
        )
        return self.the_answer(body)

    def the_answer(self, body: SyncAnswer) -> Answer:
        return self._answers.setdefault(
            repr((body.version, body.decisions, body.turn)), Answer(body)
        )


def _grants(state: GroupState) -> dict[Hashable, Grant]:
    """Every slot and go-ahead. A roll's go-ahead is read from the order that its VM is sent."""
    found: dict[Hashable, Grant] = {}
    for key, tracked in state.events.items():
        if tracked.admission and not tracked.admission.awaits_yes:
            found[key, tracked.admission.number] = Grant(tracked.event, is_release=False)
        if tracked.approval and not tracked.event.is_ordered:
            found[key, tracked.approval.terms] = Grant(tracked.event, is_release=True)
    for ticket in state.tickets.values():
        order = order_for([ticket], state.members[ticket.vm_id].picture)
        if order and order.task:
            found[order.attempt, "task"] = Grant(order.event, is_release=True)
        if order and order.task and order.may_reboot:
            found[order.attempt, "reboot"] = Grant(order.event, is_release=True)
    return found
