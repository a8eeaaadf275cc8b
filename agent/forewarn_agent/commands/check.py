"""`forewarn-agent check`: tries all that the agent depends on, and drains nothing."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict
from http import HTTPStatus
from pathlib import Path
from typing import Final, TypeVar

from forewarn_agent.adapters import probe
from forewarn_agent.adapters.control_plane import ControlLink
from forewarn_agent.adapters.imds import FIRST_REPLY_TIMEOUT_S, Imds
from forewarn_agent.adapters.logind import runs_systemd
from forewarn_agent.adapters.state_dir import StateDir
from forewarn_agent.commands.check_agent import check_agent
from forewarn_agent.commands.check_programs import check_programs
from forewarn_agent.commands.findings import Finding, failed_with_remedy
from forewarn_agent.commands.outlook import shutdown_outlook
from forewarn_agent.commands.terminal import say
from forewarn_agent.config.loading import Config, TrafficConfig
from forewarn_agent.errors import CallFailed, ConfigError
from forewarn_agent.lifecycle import FeedError, Hook, parse_feed
from forewarn_agent.system import system
from forewarn_protocol.lead import MAX_DRAIN_LEAD_S, lead_problem
from forewarn_protocol.sync import VmFacts

T = TypeVar("T")

# The running agent shares IMDS's rate limit, so one 429 proves nothing.
THROTTLED_ATTEMPTS: Final = 3

_ONE_WAY: Final = (
    "There is no recover, health or ready hook, so only a boot undoes the drain hook. The agent "
    "therefore does not run the drain hook for a Freeze. After a cancelled event, the VM stays "
    "out of service until it boots or you run `forewarn-agent maintenance end`."
)
_UNATTENDED_REBOOTS: Final = Finding(
    "reboots",
    True,
    "unattended-upgrades reboots this VM without asking for a slot, so its peers may reboot too.",
    'Set Unattended-Upgrade::Automatic-Reboot "false" in /etc/apt/apt.conf.d, and reboot the '
    "group with `forewarn roll`.",
)
_IMDS_REMEDY: Final = (
    "Run this on an Azure VM, and let it reach imds_url through any local firewall. "
    "If IMDS answered 410, 429 or 5xx, try again in a minute or two."
)
_FEED_REMEDY: Final = (
    "Try again in five minutes if the VM is new: the first request only switches the feed on. "
    "Otherwise, look for a local firewall rule that blocks the request."
)
_TOKEN_REMEDIES: Final = {
    "invalid_resource": "Set audience to the application ID URI of the control plane.",
    "invalid_request": "Attach a managed identity to the VM, and name it in identity_client_id.",
}
_ROUTE_REMEDY: Final = (
    "Check control_url, and that the VM has an outbound route to it. Behind a Standard Load "
    "Balancer, the VM needs an outbound rule, a NAT gateway or a private endpoint."
)
_TLS_REMEDY: Final = (
    "Check control_url, and that ca-certificates is installed. "
    "For a private CA, set REQUESTS_CA_BUNDLE to its file."
)
_SIGN_IN_REMEDIES: Final[dict[int | None, str]] = {
    HTTPStatus.UNAUTHORIZED: "Set audience to the control plane's own application ID URI.",
    HTTPStatus.FORBIDDEN: (
        "Attach the identity to this VM or its scale set, in the control plane's subscription."
    ),
}


def check(config: Config, *, offline: bool, as_json: bool) -> int:
    findings = []
    for finding in _findings(config, offline):
        findings.append(finding)
        if not as_json:
            say(f"{finding.verdict:<4}  {finding.name:<14} {finding.message}")
            say(*([f"{'':<21}{finding.remedy}"] if finding.remedy else []))
    ok = all(each.ok for each in findings)
    if as_json:
        print(json.dumps({"ok": ok, "checks": [asdict(each) for each in findings]}, indent=2))
    return 0 if ok else 1


def _findings(config: Config, offline: bool) -> Iterator[Finding]:
    yield Finding("config", True, f"{config.file} and its drop-ins are valid.")
    yield _check_state_dir(config)
    yield from check_programs(config, offline)
    if config.traffic:
        yield _check_traffic(config, config.traffic, offline)
    elif Hook.DRAIN not in config.hooks:
        message = (
            "There is no drain hook and no [traffic], so Platform events are never approved early."
        )
        yield Finding("drain", True, message)
    if config.delays_shutdowns and runs_systemd() and not offline:
        yield Finding("shutdown", True, *shutdown_outlook(config.drain_lead_s))
    if config.settings.facts.drain_is_one_way:
        yield Finding("recovery", True, _ONE_WAY, "Add a recover hook that starts the service.")
    if _reboots_unattended():
        yield _UNATTENDED_REBOOTS
    if problem := lead_problem(config.drain_lead_s):
        yield Finding("drain_lead_s", False, problem, f"Lower it to {MAX_DRAIN_LEAD_S} or less.")
    if not offline:
        yield from _check_calls(config)
        yield from check_agent(StateDir(config.state_dir))


def _reboots_unattended() -> bool:
    """apt itself is asked, since any of its files may set the key, and in several spellings."""
    if not (shutil.which("unattended-upgrade") and shutil.which("apt-config")):
        return False
    command = ["apt-config", "shell", "REBOOTS", "Unattended-Upgrade::Automatic-Reboot/b"]
    return b"true" in subprocess.run(command, capture_output=True).stdout


def _can_write(folder: Path) -> bool:
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _check_state_dir(config: Config) -> Finding:
    try:
        if system.CALLER_IS_AGENT:
            StateDir(config.state_dir).require_trust()
    except ConfigError as error:
        return failed_with_remedy("state_dir", str(error))
    if not _can_write(config.state_dir):
        remedy = "Run this as the agent's user, or choose another state_dir."
        return Finding("state_dir", False, f"{config.state_dir} cannot be written.", remedy)
    return Finding("state_dir", True, f"{config.state_dir} can be written.")


def _check_traffic(config: Config, traffic: TrafficConfig, offline: bool) -> Finding:
    if config.flag_problem:
        return failed_with_remedy("traffic", config.flag_problem)
    if Hook.DRAIN in config.hooks and traffic.wait_s >= config.drain_lead_s:
        message = (
            "wait_s is at least as long as drain_lead_s, so a drain that starts at its last "
            "moment would run the drain hook too late."
        )
        return Finding("traffic", False, message, "Raise drain_lead_s, or lower wait_s.")
    if traffic.flag_file and not _can_write(traffic.flag_file.parent):
        remedy = "Put flag_file in a folder that the agent can write, such as state_dir."
        return Finding("traffic", False, f"{traffic.flag_file} cannot be created.", remedy)
    if traffic.probe_port and not offline and not StateDir(config.state_dir).agent_is_running():
        try:
            probe.bind(traffic.probe_bind, traffic.probe_port).close()
        except OSError as error:
            message = f"The probe cannot listen on port {traffic.probe_port}: {error.strerror}."
            return Finding("traffic", False, message, "Choose another probe_port or probe_bind.")
    return Finding("traffic", True, f"A drain waits {traffic.wait_s:g} s for the load balancer.")


def _check_calls(config: Config) -> Iterator[Finding]:
    imds, vm = Imds(config.imds_url), None
    try:
        vm = _patiently(config, imds.identity)
    except CallFailed as failure:
        yield Finding("imds", False, f"{failure}.", _IMDS_REMEDY)
    else:
        yield Finding("imds", True, f"This is {vm.name} in {vm.resource_group}.")
        yield _check_feed(config, imds, vm)
    try:
        control = ControlLink(config, imds)
    except ConfigError as error:
        yield failed_with_remedy("control plane", str(error))
        return
    route = _check_route(config, control)
    yield route
    if vm:
        token = _check_token(config, control)
        yield token
        if token.ok and route.ok:
            yield _check_sign_in(control, vm)


def _patiently(config: Config, call: Callable[[], T]) -> T:
    for _ in range(THROTTLED_ATTEMPTS - 1):
        try:
            return call()
        except CallFailed as failure:
            if failure.status != HTTPStatus.TOO_MANY_REQUESTS:
                raise
            time.sleep(config.timings.retry_s)
    return call()


def _check_feed(config: Config, imds: Imds, vm: VmFacts) -> Finding:
    try:
        feed = parse_feed(_patiently(config, lambda: imds.poll(FIRST_REPLY_TIMEOUT_S)))
    except (CallFailed, FeedError) as failure:
        return Finding("feed", False, f"Scheduled Events cannot be read: {failure}.", _FEED_REMEDY)
    own = sum(event.names(vm.name) for event in feed.events)
    return Finding("feed", True, f"Scheduled Events answers. Events for this VM: {own}.")


def _check_route(config: Config, control: ControlLink) -> Finding:
    try:
        control.health()
    except CallFailed as failure:
        remedy = _TLS_REMEDY if failure.reason == "tls" else _ROUTE_REMEDY
        if failure.status:
            remedy = "Check that control_url is the Function app's address, and that it is running."
        return Finding("control plane", False, f"{config.control_url}: {failure}", remedy)
    return Finding("control plane", True, f"{config.control_url} answers.")


def _check_token(config: Config, control: ControlLink) -> Finding:
    if control.tokens is None:
        return Finding("token", True, "No token is needed, since control_url is http on loopback.")
    try:
        control.tokens.get()
    except CallFailed as failure:
        remedy = _TOKEN_REMEDIES.get(failure.reason, _IMDS_REMEDY)
        return Finding("token", False, f"The agent has {failure}.", remedy)
    return Finding("token", True, f"IMDS gave a token for {config.audience}.")


def _check_sign_in(control: ControlLink, vm: VmFacts) -> Finding:
    try:
        answer = control.post("/api/v1/whoami", vm)
    except CallFailed as failure:
        remedy = _SIGN_IN_REMEDIES.get(failure.status, "See the control plane's log.")
        return Finding("sign-in", False, f"The VM was not recognised: {failure}", remedy)
    if not isinstance(answer, dict) or "group" not in answer:
        return Finding(
            "sign-in", False, "The control plane's answer names no group.", "Check control_url."
        )
    return Finding("sign-in", True, f"The control plane puts this VM in {answer['group']}.")
