"""How the time of a pass grows with its group."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from benchmarks.figures import Figure, at_most
from benchmarks.pictures import AGENT, facts_of, vm_in
from forewarn_contract.policy.document import parse_policy
from forewarn_contract.reasons import Standing
from forewarn_control.core.decide import decide
from forewarn_control.core.state.rows import GroupRow, GroupState, Hold, Member
from forewarn_control.core.state.rules import Rules
from forewarn_protocol.events import AgentPolicy, Event
from forewarn_protocol.peers import CAN_SPARE
from forewarn_protocol.sync import EventReport, Mark, Picture
from forewarn_sim.virtual.clock import DAY, START

SMALL: Final = 1000
LARGE: Final = 10_000
# Ten times the VMs may take this many times as long, which allows for sorting and for CPU caches.
MOST_GROWTH: Final = 20

_HOLD: Final = Hold(match="*", reason="", actor="", at=0, until=START + 9 * DAY, strict=False)
_ASKED: Final = replace(AGENT, hooks=(*AGENT.hooks, CAN_SPARE), drivers=("opensearch",))


@dataclass(frozen=True)
class Wave:
    """Each VM that is not silent has an event of its own, due within a minute a week from now."""

    silent_one_in: int = 0
    zones: int = 0
    defaults: str = ""
    holds: tuple[Hold, ...] = ()
    types: tuple[str, ...] = ("Reboot",)
    # Each VM has a driver that is asked `can_spare`.
    is_asked: bool = False
    # Each event is a person's restart of a VM that fails `health`.
    is_sick: bool = False


WAVES: Final = {
    "a third silent": Wave(3),
    "a tenth silent": Wave(10),
    "three zones": Wave(zones=3),
    "a zone limit, a third silent": Wave(3, 3, "max_unavailable_zones = 1"),
    "min_available, a third silent": Wave(3, 3, "min_available = 100"),
    "a hold": Wave(zones=3, holds=(_HOLD,)),
    "a hold, a tenth silent": Wave(10, 3, holds=(_HOLD,)),
    "half of them long Freezes": Wave(zones=3, types=("Reboot", "Freeze")),
    "a zone limit": Wave(zones=3, defaults="max_unavailable_zones = 1\nmax_unavailable = '50%'"),
    "a driver's can_spare": Wave(is_asked=True),
    "restarts of sick VMs": Wave(is_sick=True),
}


def _member(wave: Wave, index: int, size: int) -> Member:
    vm = replace(facts_of(vm_in(0, index)), zone=str(index % 7 % wave.zones) if wave.zones else "")
    event = Event(
        id=f"event-{index}",
        type=wave.types[index % len(wave.types)],
        status="Scheduled",
        source="User" if wave.is_sick else "Platform",
        resources=(vm.name,),
        not_before=START + 7 * DAY + 60 * index // size,
    )
    is_silent = wave.silent_one_in > 0 and index % wave.silent_one_in == 0
    heard = START - (2000 if is_silent else 0)
    return Member(
        group="web",
        scope="web",
        picture=Picture(
            vm=vm,
            agent=_ASKED if wave.is_asked else AGENT,
            healthy=not wave.is_sick,
            events=() if is_silent else (EventReport(event=event, sick=wave.is_sick),),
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


def group_of(size: int, wave: Wave) -> tuple[GroupState, Rules]:
    members = (_member(wave, index, size) for index in range(size))
    state = GroupState(group_row=GroupRow(group="web"), members={m.vm_id: m for m in members})
    policy = parse_policy(f"[defaults]\n{wave.defaults}").for_group("web")
    return state, Rules(now=START, policy=policy, holds=wave.holds)


def two_passes(state: GroupState, rules: Rules) -> None:
    """The first pass opens the roll call, and the second sees the VMs' answers."""
    state = decide(state, rules).state
    members = {
        vm_id: member if member.silent else replace(member, last_heard=START + 1)
        for vm_id, member in state.members.items()
    }
    decide(replace(state, members=members), replace(rules, now=START + 2))


def _pass_s(size: int, wave: Wave) -> float:
    state, rules = group_of(size, wave)
    began = time.process_time()
    two_passes(state, rules)
    return (time.process_time() - began) / 2


def figures(_: Path) -> Iterator[Figure]:
    for name, wave in WAVES.items():
        small_s, large_s = _pass_s(SMALL, wave), _pass_s(LARGE, wave)
        detail = f"{small_s:.2f} s and {large_s:.2f} s"
        measure = f"A pass for {LARGE:,} VMs against {SMALL:,}, {name}"
        yield at_most(measure, large_s / small_s, MOST_GROWTH, "{:.0f} times", detail)
