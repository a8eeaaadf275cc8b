"""Finding cluster members that are outside the VM's group, and so outside the group's limits."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Final

from forewarn_agent.lifecycle import hooks
from forewarn_agent.lifecycle.codec import clean_text, decode, load_json
from forewarn_agent.lifecycle.context import Context
from forewarn_agent.lifecycle.messages import Hook, HookFinished
from forewarn_agent.lifecycle.state import Run
from forewarn_protocol.sync import GROUP_TAG

# In units of `health_s`.
EVERY_UNITS: Final = 6


@dataclass(frozen=True)
class Found:
    drivers: tuple[str, ...]
    # None: a cluster did not answer.
    outsiders: tuple[str, ...] | None


def advance(context: Context) -> None:
    live = context.live
    if not context.settings.surveys or context.running(Hook.SURVEY):
        return
    # By the time that a VM is ready, a member that was still starting after the boot has started.
    basis = (group_hosts(context), context.saved.ready)
    if basis != live.surveyed_on or context.reached_or_wake(live.survey_due_at):
        live.surveyed_on = basis
        live.survey_due_at = context.now.mono + EVERY_UNITS * context.settings.timings.health_s
        run = Run(Hook.SURVEY, None, context.now.mono)
        hooks.launch(context, run, environment_for(basis[0]))


def on_restart(context: Context) -> None:
    """What was found under another config no longer holds."""
    saved, named = context.saved, context.settings.facts.drivers
    if not context.settings.surveys or saved.drivers[: len(named)] != named:
        saved.drivers = saved.outsiders = ()


def on_finished(context: Context, run: Run, result: HookFinished) -> None:
    if found := read(result):
        context.saved.drivers = found.drivers
        if found.outsiders is not None:
            context.saved.outsiders = tuple(filter(None, map(clean_text, found.outsiders)))


def read(result: HookFinished) -> Found | None:
    try:
        return decode(Found, load_json(result.note.encode()))
    except ValueError:
        return None


def environment_for(hosts: Iterable[str]) -> dict[str, str]:
    return {"FOREWARN_GROUP_HOSTS": json.dumps(list(hosts))}


def group_hosts(context: Context) -> tuple[str, ...]:
    """Every name and address of the group's VMs. Empty unless the agent knows all of the VMs."""
    saved = context.saved
    if len(saved.peers) + 1 != saved.group_size:
        return ()
    vms = [(each.name, each.host_name, *each.addresses) for each in saved.peers]
    vms.append((saved.vm.name, saved.vm.host_name, *saved.vm.addresses))
    return tuple(sorted({name for names in vms for name in names if name}))


def describe(outsiders: Iterable[str], group_size: int) -> tuple[str, str]:
    """What is wrong, and its remedy."""
    names = ", ".join(outsiders)
    if group_size == 1:
        problem = f"This VM is alone in its group, but its cluster also has {names}."
    else:
        problem = f"The cluster has members outside this VM's group: {names}."
    return problem, f"Give every VM of the cluster an agent and the same `{GROUP_TAG}` tag."
