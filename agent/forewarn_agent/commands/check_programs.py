"""The part of `forewarn-agent check` that tries the drivers, and the hooks that only look."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Final

from forewarn_agent.adapters.drivers import hooks_for
from forewarn_agent.adapters.hooks import Hooks, program_of, trust_problem
from forewarn_agent.adapters.state_dir import StateDir
from forewarn_agent.commands.findings import Finding, failed_with_remedy
from forewarn_agent.config.loading import Command, Config
from forewarn_agent.config.workload import Workload, is_driver, taking_part
from forewarn_agent.lifecycle import Hook, HookFinished, RunHook, Status, sparing, survey
from forewarn_agent.lifecycle.hooks import asking, names_of, timeout_of
from forewarn_agent.system import system
from forewarn_protocol.peers import Asked, Question

MAX_OUTPUT_CHARS: Final = 200
MAX_DRIVER_CHARS: Final = 1000
DRIVER_CHECK_S: Final = 120

# `can_spare` is asked as it would be for a user's restart of this VM alone.
_A_RESTART: Final = {
    "FOREWARN_EVENT_ID": "check",
    "FOREWARN_EVENT_TYPE": "Reboot",
    "FOREWARN_EVENT_STATUS": "Scheduled",
    "FOREWARN_EVENT_SOURCE": "User",
    "FOREWARN_NOT_BEFORE": "",
    "FOREWARN_SECONDS_LEFT": "900",
    "FOREWARN_DURATION": "-1",
    "FOREWARN_FORCED": "0",
    "FOREWARN_UNAVAILABLE": "",
    "FOREWARN_PEERS": "[]",
}
_NO_REMEDY: Final = (
    "Until can_spare says yes, this VM's events are not approved early. Azure still starts them "
    "when they are due."
)
_MAY_NOT_HAVE_HEARD: Final = (
    "If other VMs have only just joined this VM's group, check again in a few minutes. The agent "
    "learns of them at its next heartbeat."
)


def check_programs(config: Config, offline: bool) -> Iterator[Finding]:
    status = None if offline else StateDir(config.state_dir).read_status()
    with _as_the_service(config):
        found = None if offline else _survey(config, status)
        for workload in config.workloads:
            if not workload.is_brought_in or (found and workload.driver in found.drivers):
                yield _check_driver(config, workload, status, offline)
        unfit = set()
        for hook, command in config.hooks.items():
            if is_driver(command):
                continue
            finding = _inspect(f"{hook} hook", f"hooks.{hook}", command)
            if not finding.ok:
                unfit.add(hook)
            if offline or not finding.ok or hook not in Hook.CHECKS:
                yield finding
            elif hook != Hook.CAN_SPARE:
                yield _try_hook(config, hook, status)
        if Hook.CAN_SPARE in config.hooks.keys() - unfit and not offline:
            yield _try_can_spare(config, status)
        if found and config.settings.surveys:
            yield _compare_with_group(found, status)
        for task, command in config.task_programs.items():
            yield _inspect(f"{task} task", f"tasks.{task}.run", command)


@contextmanager
def _as_the_service(config: Config) -> Iterator[None]:
    """A hook must not pass by a variable or a PATH that only this shell has."""
    own = dict(os.environ)
    if service := not config.is_pretend and system.service_environment():
        os.environ.clear()
        os.environ.update(service)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(own)


def _inspect(name: str, key: str, command: Command) -> Finding:
    program = program_of(command)
    if program is None:
        remedy = f"Install it, or correct {key}."
        return Finding(name, False, f"The program of {json.dumps(command)} does not exist.", remedy)
    if problem := trust_problem(command, program) or system.launch_problem(program):
        return failed_with_remedy(name, problem)
    return Finding(name, True, f"{program} is in place. It was not run.")


def _order(config: Config, hook: str, status: Status | None, **told: str) -> RunHook:
    names = names_of(status.vm, status.group) if status else names_of("", "")
    return RunHook(0, hook, timeout_of(hook, config.timings.hook_timeout_s), {**names, **told})


def _survey(config: Config, status: Status | None) -> survey.Found | None:
    if not config.settings.surveys:
        return None
    told = survey.environment_for(status.group_hosts if status else ())
    return survey.read(hooks_for(config).run(_order(config, Hook.SURVEY, status, **told)))


def _check_driver(
    config: Config, workload: Workload, status: Status | None, offline: bool
) -> Finding:
    supplied = ", ".join(
        hook
        for hook in workload.hooks
        if workload in taking_part(config.workloads, hook)
        and (is_driver(config.hooks[hook]) or hook == Hook.CAN_SPARE)
    )
    role = f"{workload.driver} supplies {supplied or 'no hook'}."
    if offline:
        return Finding("driver", True, f"{role} It was not run.")
    order = replace(_order(config, "check", status), timeout_s=DRIVER_CHECK_S)
    result = Hooks({"check": workload.command("check")}).run(order)
    said = result.note if result.ok else _last_words(result, MAX_DRIVER_CHARS)
    return Finding("driver", result.ok, f"{role} {said}")


def _last_words(result: HookFinished, max_chars: int) -> str:
    return result.output.strip()[-max_chars:] or f"It {result.problem}."


def _try_hook(config: Config, hook: str, status: Status | None) -> Finding:
    result = Hooks(config.hooks).run(_order(config, hook, status))
    if result.ok:
        return Finding(f"{hook} hook", True, "It passes.")
    if hook == Hook.LEADER and result.problem.startswith("exited"):
        return Finding(f"{hook} hook", True, f"It {result.problem}, so this VM is not the leader.")
    message = f"It {result.problem}. {result.output.strip()[-MAX_OUTPUT_CHARS:]}".strip()
    return Finding(f"{hook} hook", False, message, "Start the service, or fix the hook.")


def _try_can_spare(config: Config, status: Status | None) -> Finding:
    question = Question(
        number=0,
        when=Asked.BEFORE_DRAIN,
        group_size=status.group_size if status else 0,
        driver_counts=status.driver_counts if status else {},
    )
    told = {**_A_RESTART, "FOREWARN_RESOURCES": status.vm if status else "", **asking(question)}
    result = hooks_for(config).run(_order(config, Hook.CAN_SPARE, status, **told))
    if result.ok:
        return Finding(Hook.CAN_SPARE, True, "The service can spare this VM now.")
    remedy = f"{_NO_REMEDY} {_MAY_NOT_HAVE_HEARD}" if question.group_size == 1 else _NO_REMEDY
    return Finding(Hook.CAN_SPARE, False, f"It says no: {sparing.why_not(result)}", remedy)


def _compare_with_group(found: survey.Found, status: Status | None) -> Finding:
    if status is None or not status.group_hosts:
        message = (
            "The cluster was not compared with the group, since the agent does not know all of "
            "the group's VMs."
        )
        return Finding("cluster", True, message)
    if found.outsiders is None:
        return Finding(
            "cluster", True, "The cluster did not answer, so it was not compared with the group."
        )
    if found.outsiders:
        return Finding("cluster", True, *survey.describe(found.outsiders, status.group_size))
    return Finding("cluster", True, f"Every member of the cluster is in {status.group}.")
