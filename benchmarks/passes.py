"""How the time of a pass grows with its group."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Final

from benchmarks.figures import Figure, at_most
from benchmarks.pictures import AGENT, facts_of, vm_in
from forewarn_contract.policy.document import parse_policy
from forewarn_contract.reasons import Standing
from forewarn_control.core.decide import decide
from forewarn_control.core.rules import Rules
from forewarn_control.core.state import GroupRow, GroupState, Hold, Member
from forewarn_protocol.events import AgentPolicy, Event
from forewarn_protocol.sync import EventReport, Mark, Picture
from forewarn_sim.virtual.clock import DAY, START

SMALL: Final = 1000
LARGE: Final = 10_000
# Ten times the VMs, with room for sorting them and for the caches.
MOST_GROWTH: Final = 20

_HOLD: Final = Hold(
    match="*", reason="Sale", actor="ops", at=0, until=START + 9 * DAY, strict=False
)
# The policy's defaults, the number of zones, the holds, the events' source, and the silent share.
SHAPES: Final = {
    "a third silent": ("", 0, (), "Platform", 3),
    "in three zones": ("", 3, (), "Platform", 0),
    "in three zones, a third silent": ("max_unavailable_zones = 1", 3, (), "Platform", 3),
    "held": ("", 3, (_HOLD,), "Platform", 0),
    "held, a third silent": ("", 3, (_HOLD,), "Platform", 3),
    "above a floor, a third silent": ("min_available = 500", 3, (), "Platform", 3),
    "restarted by their team, a third silent": ("", 0, (), "User", 3),
}


def group_of(size: int, shape: str) -> tuple[GroupState, Rules]:
    """Each VM that is not silent has a Reboot of its own, about a week off."""
    defaults, zones, holds, source, silent_one_in = SHAPES[shape]
    members = {}
    for index in range(size):
        vm = replace(facts_of(vm_in(0, index)), zone=str(index % 7 % zones + 1) if zones else "")
        event = Event(
            id=f"event-{index}",
            type="Reboot",
            status="Scheduled",
            source=source,
            resources=(vm.name,),
            not_before=START + 7 * DAY + index,
        )
        is_silent = bool(silent_one_in) and index % silent_one_in == 0
        heard = START - (2000 if is_silent else 0)
        members[vm.vm_id] = Member(
            group="web",
            scope="web",
            picture=Picture(
                vm=vm, agent=AGENT, events=() if is_silent else (EventReport(event=event),)
            ),
            mark=Mark(1, 1),
            standing=Standing.MEMBER,
            first_heard=0,
            last_heard=heard,
            heard_since=0,
            changed_at=heard,
            phase_since=0,
            policy=AgentPolicy(),
        )
    policy = parse_policy(f"[defaults]\n{defaults}").for_group("web")
    rules = Rules(now=START, policy=policy, holds=holds)
    return GroupState(group_row=GroupRow(group="web"), members=members), rules


def two_passes(state: GroupState, rules: Rules) -> None:
    """The first opens the roll call, and the second has its answers."""
    state = decide(state, rules).state
    members = {
        vm_id: member if member.silent else replace(member, last_heard=START + 1)
        for vm_id, member in state.members.items()
    }
    decide(replace(state, members=members), replace(rules, now=START + 2))


def _pass_s(size: int, shape: str) -> float:
    state, rules = group_of(size, shape)
    began = time.process_time()
    two_passes(state, rules)
    return (time.process_time() - began) / 2


def figures(_: Path) -> Iterator[Figure]:
    for shape in SHAPES:
        small_s, large_s = _pass_s(SMALL, shape), _pass_s(LARGE, shape)
        detail = f"{small_s:.2f} s and {large_s:.2f} s"
        measure = f"A pass for {LARGE:,} VMs against {SMALL:,}, {shape}"
        yield at_most(measure, large_s / small_s, MOST_GROWTH, "{:.0f} times", detail)
