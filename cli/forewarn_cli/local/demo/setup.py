"""The policy and hooks that the demo runs on: its own, or the user's."""

import json
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

import typer

from forewarn_agent.adapters.hooks import program_of, trust_problem
from forewarn_agent.config.loading import Command, load_config
from forewarn_agent.errors import ConfigError
from forewarn_agent.system import system
from forewarn_cli.failures import UsageError
from forewarn_cli.output import stderr, styled
from forewarn_cli.policy_file import read_policy
from forewarn_contract.policy.document import parse_policy

SLOW_VM: Final = "web_1"
DRAIN_S: Final = 0.7
SLOW_DRAIN_S: Final = 3
RECOVER_S: Final = 0.3
LEADER: Final = "web_5"
TASK: Final = "patch"
# They share a file that names the leader. Until there is one, it is `LEADER`.
_CLUSTER: Final = ("web_3", "web_4", LEADER)
_LEADS: Final = f'[ "$(cat "$0" 2>/dev/null || echo {LEADER})" = "$FOREWARN_VM_NAME" ]'
_BRACE: Final = f"""{_LEADS} || exit 0
for peer in {" ".join(_CLUSTER)}; do
    case "$FOREWARN_PEERS \\"$FOREWARN_VM_NAME\\"" in *\\"$peer\\"*) continue ;; esac
    echo "$peer" >"$0" && echo "forewarn: handed leadership to $peer" && exit
done
exit 1"""


@dataclass(frozen=True, kw_only=True)
class Setup:
    policy: str = '[[groups]]\nmatch = "shop/web"\nmax_unavailable = 2\nheartbeat_s = 3\n'
    # None: the demo's own, which take time and move a leader.
    hooks: Mapping[str, Command] | None = None
    drain_lead_s: float = 120
    hook_timeout_s: float = 600
    # None: no [traffic].
    traffic_wait_s: float | None = 0.3
    # The variables that the policy's alert routes would read their secrets from.
    alert_secrets: tuple[str, ...] = ()
    # The user's files. With any, the story may rightly differ.
    files: tuple[Path, ...] = ()

    def braces(self, vm_name: str) -> bool:
        if self.hooks is None:
            return vm_name in _CLUSTER and shutil.which("sh") is not None
        return "brace" in self.hooks

    @property
    def rolls(self) -> bool:
        return not self.files

    def agent_config(self, vm_name: str, flag_file: Path) -> dict[str, Any]:
        drain_s = SLOW_DRAIN_S if vm_name == SLOW_VM else DRAIN_S
        own_hooks = {"drain": _sleep(drain_s), "recover": _sleep(RECOVER_S)}
        if self.braces(vm_name):
            file = str(flag_file.with_name("leader"))
            own_hooks |= {"leader": ["sh", "-c", _LEADS, file], "brace": ["sh", "-c", _BRACE, file]}
        traffic = {"flag_file": flag_file, "wait_s": self.traffic_wait_s}
        return {
            "drain_lead_s": self.drain_lead_s,
            "hook_timeout_s": self.hook_timeout_s,
            "hooks": own_hooks if self.hooks is None else self.hooks,
            "tasks": {TASK: {"run": _bad_patch()}} if self.rolls else None,
            "traffic": None if self.traffic_wait_s is None else traffic,
        }


def read_setup(policy: Path | None, agent_config: Path | None) -> Setup:
    setup = Setup(files=tuple(filter(None, (policy, agent_config))))
    if policy:
        setup = _with_policy(setup, policy)
    return _with_hooks(setup, agent_config) if agent_config else setup


def confirm_hooks(setup: Setup) -> bool:
    """A drain hook written for a server may stop this machine's own services."""
    if not setup.hooks:
        return True
    console = stderr()
    notice = "These hooks will really run on this machine, as you, for each simulated VM:"
    console.print(styled(notice, "bold yellow"), soft_wrap=True)
    for hook, command in setup.hooks.items():
        console.print(f"  {hook} = {json.dumps(command, ensure_ascii=False)}", soft_wrap=True)
    agreed = not sys.stdin.isatty() or typer.confirm("Run them?", err=True)
    console.print()
    return agreed


def _with_policy(setup: Setup, file: Path) -> Setup:
    text = read_policy(file)
    routes = parse_policy(text).alerts
    return replace(setup, policy=text, alert_secrets=tuple(route.secret for route in routes))


def _with_hooks(setup: Setup, file: Path) -> Setup:
    try:
        config = load_config(file)
    except ConfigError as error:
        raise UsageError(str(error)) from None
    for hook, command in config.hooks.items():
        program = program_of(command)
        if program is None:
            raise UsageError(f"{file}: the program of hooks.{hook} is not on this machine.")
        if problem := trust_problem(command, program) or system.launch_problem(program):
            raise UsageError(f"{file}: an agent would refuse hooks.{hook}, since {problem}")
    return replace(
        setup,
        hooks=config.hooks,
        drain_lead_s=config.drain_lead_s,
        hook_timeout_s=config.timings.hook_timeout_s,
        traffic_wait_s=config.traffic.wait_s if config.traffic else None,
    )


def _bad_patch() -> list[str]:
    complaint = "E: libssl3 is broken"
    if shutil.which("sh"):
        return ["sh", "-c", f"echo {complaint}; exit 1"]
    return [sys.executable, "-c", f"raise SystemExit({complaint!r})"]


def _sleep(seconds: float) -> list[str]:
    # The system's own program where there is one: agents refuse a Python that others can change.
    if shutil.which("sleep"):
        return ["sleep", str(seconds)]
    return [sys.executable, "-c", f"import time; time.sleep({seconds})"]
