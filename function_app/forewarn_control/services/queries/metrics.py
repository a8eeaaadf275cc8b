"""The fleet in Prometheus's text format. Only gauges: an instance keeps nothing to count with."""

from collections import Counter

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from forewarn_contract.answers import Status
from forewarn_contract.stages import Stage


def render_metrics(status: Status) -> bytes:
    registry = CollectorRegistry()

    def gauge(name: str, text: str, *labels: str) -> Gauge:
        return Gauge(name, text, labels, namespace="forewarn", registry=registry)

    gauge("policy_version", "The live policy's version.").set(status.policy_version)
    gauge("last_sweep_timestamp_seconds", "When the sweep last began.").set(status.last_sweep or 0)
    alerts = gauge("alert_vms", "VMs in an open alert.", "group", "kind")
    for alert in status.alerts:
        alerts.labels(alert.group, alert.kind).set(alert.count)

    members = gauge("members", "VMs in the group.", "group")
    available = gauge("available", "VMs that are serving and have no slot.", "group")
    slots = gauge("slots", "How many VMs may be out at once.", "group")
    held = gauge("held", "1 while a hold is on.", "group")
    unavailable = gauge("unavailable", "VMs that are out of service.", "group", "cause")
    events = gauge("events", "Open events.", "group", "type", "stage")
    deadline = gauge(
        "next_last_moment_timestamp_seconds",
        "The earliest last moment of a waiting event.",
        "group",
    )
    for group in status.groups:
        members.labels(group.name).set(group.members)
        available.labels(group.name).set(group.available)
        slots.labels(group.name).set(group.slots)
        held.labels(group.name).set(group.held)
        for cause, count in Counter(vm.cause for vm in group.unavailable).items():
            unavailable.labels(group.name, cause).set(count)
        for (kind, stage), count in Counter((e.type, e.stage) for e in group.events).items():
            events.labels(group.name, kind, stage).set(count)
        waiting = [
            e.last_moment for e in group.events if e.stage is Stage.WAITING and e.last_moment
        ]
        if waiting:
            deadline.labels(group.name).set(min(waiting))
    return generate_latest(registry)
