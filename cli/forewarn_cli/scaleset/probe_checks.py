"""Whether whatever sends a VM traffic sees its drain, and in time."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from forewarn_cli.scaleset.findings import Finding, Severity, az_update_probe
from forewarn_cli.scaleset.repointing import AGENT_PATH, MIN_PROBE_INTERVAL_S, repointing
from forewarn_cli.scaleset.subject import Subject, names
from forewarn_cli.subscription.balancers import DRAINED_STATUS, GatewayProbe, Probe, Route
from forewarn_cli.subscription.resources import Vm
from forewarn_contract.wording import counted
from forewarn_protocol.sync import TrafficFacts


def check_probes(subject: Subject) -> Iterator[Finding]:
    yield from _unseen_drains(subject)
    yield from _slow_probes(subject)
    yield from _unbalanced(subject)


def blindness(route: Route, traffic: TrafficFacts | None) -> str:
    """Why this route cannot be relied on to see a drain, or nothing."""
    probe = route.probe
    if probe is None:
        return "has no probe"
    if route.forced_up:
        return "ignores its probe, because the admin state is Up"
    if traffic is None:
        return "sends traffic to agents that have no [traffic]"
    if not probe.speaks_http:
        return f"has a {probe.protocol.upper()} probe, which connects to a drained VM too"
    if probe.passes_a_drained_vm:
        return f"has a probe that takes {DRAINED_STATUS} for healthy"
    if traffic.probe_port is None:
        return ""
    if probe.port != traffic.probe_port:
        return f"probes port {probe.port}, and the agents' probe_port is {traffic.probe_port}"
    if (probe.protocol.lower(), _path(probe)) != ("http", AGENT_PATH):
        return (
            f"asks the agent for {_path(probe)} over {probe.protocol.upper()}, "
            f"and it serves only {AGENT_PATH} over HTTP"
        )
    return ""


def _path(probe: Probe) -> str:
    return probe.path.partition("?")[0]


def drain_probes(subject: Subject) -> Iterator[tuple[Vm, Probe, float]]:
    """Each probe that a drain fails, with how long that VM's agent waits for it to notice."""
    for vm, agent in subject.live_agents():
        if traffic := agent.facts.traffic:
            for route in subject.inventory.routes(vm):
                if route.probe and not blindness(route, traffic):
                    yield vm, route.probe, traffic.wait_s


def _unseen_drains(subject: Subject) -> Iterator[Finding]:
    cases: dict[tuple[str, Severity, TrafficFacts | None], dict[Vm, Route]] = defaultdict(dict)
    for vm, agent in subject.live_agents():
        traffic, routes = agent.facts.traffic, subject.inventory.routes(vm)
        for route in routes:
            if cause := blindness(route, traffic):
                message = f"The rule {route.rule} of the {route.balancer} {cause}."
                cases[message, _severity(route, routes, traffic), traffic][vm] = route
    for (message, severity, traffic), routes_by_vm in cases.items():
        yield subject.finding(
            "drain_unseen",
            severity,
            vms=routes_by_vm,
            message=message,
            consequence="The rule cannot tell a drained VM from one in service, so requests fail."
            if severity is Severity.SERIOUS
            else "Requests fail in a drain, unless your app or drain hook fails that probe.",
            **_mending(subject, next(iter(routes_by_vm.values())), traffic),
        )


def _severity(route: Route, routes: list[Route], traffic: TrafficFacts | None) -> Severity:
    """A warning where the set-up may be right, by means that cannot be seen from here."""
    probe = route.probe
    if probe is None or route.forced_up:
        return Severity.SERIOUS
    if traffic is None:
        return Severity.WARNING
    # Agents do not say whether they keep a flag file beside a probe_port that is in use.
    may_read_a_flag = (
        probe.speaks_http
        and not probe.passes_a_drained_vm
        and probe.port != traffic.probe_port
        and any(not blindness(other, traffic) for other in routes)
    )
    return Severity.WARNING if may_read_a_flag else Severity.SERIOUS


def _mending(subject: Subject, route: Route, traffic: TrafficFacts | None) -> dict[str, Any]:
    fix = _remedy(route, traffic)
    if route.forced_up or not (traffic and (port := traffic.probe_port)):
        return {"fix": fix}
    agents = subject.fleet.agents.items()
    answering = {id for id, a in agents if a.facts.traffic and a.facts.traffic.probe_port == port}
    if others := subject.inventory.others_behind(route, answering):
        more = counted(others, "other VM")
        return {
            "fix": (
                f"The rule leads to {more} that would fail a new probe. Enroll those VMs first. "
                f"{fix}"
            )
        }
    return {"fix": fix, "commands": repointing([route], port, subject.unit)}


def _remedy(route: Route, traffic: TrafficFacts | None) -> str:
    if route.forced_up:
        return "Set each VM's admin state in the pool to None."
    if traffic is None:
        return (
            "Add [traffic] to the agents' config, and give the rule an HTTP probe that fails "
            "during a drain."
        )
    if traffic.probe_port is None:
        return (
            f"Give the rule an HTTP probe of a path that answers {DRAINED_STATUS} while flag_file "
            "exists, and have it take only success for healthy."
        )
    return (
        f"Give the rule a separate HTTP probe, of {AGENT_PATH} on port {traffic.probe_port}, that "
        "takes only success for healthy. If your app reads flag_file instead, drop probe_port."
    )


def _slow_probes(subject: Subject) -> Iterator[Finding]:
    slow = defaultdict(list)
    for vm, probe, wait_s in drain_probes(subject):
        if probe.notices_in_s > wait_s:
            slow[probe.key].append((vm, probe, wait_s))
    for cases in slow.values():
        _, probe, wait_s = min(cases, key=lambda case: case[2])
        which = f"The probe {probe.name}" if probe.id else "A gateway's default probe, of /,"
        yield subject.finding(
            "probe_too_slow",
            Severity.SERIOUS,
            vms={vm.id: vm for vm, _, _ in cases}.values(),
            message=f"{which} takes up to {probe.notices_in_s} s to see a drain, "
            f"and the agents' [traffic] wait_s is {wait_s:g}.",
            consequence="The drain hook starts while new requests still arrive.",
            **_speed_up(probe, wait_s),
        )


def _speed_up(probe: Probe, wait_s: float) -> dict[str, Any]:
    every = MIN_PROBE_INTERVAL_S
    also = f" Also raise wait_s to {2 * every}." if wait_s < every else ""
    if not isinstance(probe, GatewayProbe):
        return {
            "fix": f"Probe every {every} s, the shortest interval that Azure allows.{also}",
            "commands": [az_update_probe(probe, "--interval", str(every))],
            "bicep": f"intervalInSeconds: {every}",
        }
    options = ("--interval", str(every), "--timeout", str(every), "--threshold", "1")
    return {
        "fix": f"Use a custom probe that runs every {every} s and acts on one failure, "
        f"or raise wait_s above {probe.notices_in_s}.{also}",
        "commands": [az_update_probe(probe, *options)] if probe.id else [],
        "bicep": f"interval: {every}, timeout: {every}, unhealthyThreshold: 1",
    }


def _unbalanced(subject: Subject) -> Iterator[Finding]:
    if subject.inventory.unread:
        return
    agents = subject.live_agents()
    if vms := [vm for vm, a in agents if a.facts.traffic and not subject.inventory.routes(vm)]:
        yield subject.finding(
            "no_balancer",
            Severity.NOTE,
            vms=vms,
            message=f"The agent has [traffic] on {names(vms)}, and no rule of a load balancer or "
            "application gateway in this subscription leads to their network interfaces.",
            consequence="Nothing that was examined sees their drains.",
            fix="If a pool lists them by address, or something else sends them traffic, "
            "check its probe yourself.",
        )
