"""An alert's life, whoever finds the trouble: it opens, says so if it grows, and resolves."""

from collections.abc import Collection
from dataclasses import replace
from typing import Final

from forewarn_contract.alerts import AlertSeverity, Facts, severity_of
from forewarn_contract.answers import AlertView
from forewarn_contract.remedies.alerts import remedy_for_alert
from forewarn_control.core.state.rows import Alert, Told
from forewarn_protocol.steps import Step

SUBJECTS_KEPT: Final = 20
# An alert that has gained VMs pages again after this long, or sooner if their number has doubled.
RETELL_S: Final = 600
RETELL_DOUBLED_S: Final = 60


def revised(
    known: Alert | None,
    kind: str,
    message: str,
    now: float,
    vms: Collection[str],
    events: Collection[str] = (),
    *,
    facts: Facts | None = None,
    is_error: bool = False,
) -> Alert:
    """An alert that became an error stays an error until it resolves, so it cannot page twice."""
    stated = AlertSeverity.ERROR if is_error else known.severity if known else ""
    alert = Alert(
        kind=kind,
        opened_at=known.opened_at if known else now,
        message=message,
        count=len(vms),
        vms=tuple(sorted(vms)[:SUBJECTS_KEPT]),
        events=tuple(sorted(events)[:SUBJECTS_KEPT]),
        severity=severity_of(kind, stated),
        facts=facts or Facts(),
    )
    told = Told(at=now, count=alert.count, vms=alert.vms, peak=alert.count)
    if known is None or _has_worsened(known, alert):
        return replace(alert, told=told)
    last = _last_told(known)
    still = tuple(name for name in last.vms if name in vms)
    last = replace(last, count=min(last.count - len(last.vms) + len(still), len(vms)), vms=still)
    wait_s = RETELL_DOUBLED_S if alert.count >= 2 * last.peak else RETELL_S
    if alert.count > last.count and now - last.at >= wait_s:
        last = replace(told, peak=max(last.peak, told.peak))
    return replace(alert, told=last)


def _has_worsened(before: Alert, after: Alert) -> bool:
    return severity_of(before.kind, before.severity) != severity_of(after.kind, after.severity)


def _last_told(alert: Alert) -> Told:
    return alert.told or Told(
        at=alert.opened_at, count=alert.count, vms=alert.vms, peak=alert.count
    )


def news_of(before: Alert | None, after: Alert | None) -> list[tuple[str, str]]:
    """The step and message that history, and so the pager, gets for this change."""
    if after and not before:
        return [(Step.ALERT_OPENED, after.message)]
    if before and not after:
        return [(Step.ALERT_RESOLVED, f"Resolved: {before.message}")]
    if before and after and _has_worsened(before, after):
        return [(Step.ALERT_GREW, f"This alert is now an error. {after.message}")]
    if before and after and _last_told(before).at != _last_told(after).at:
        return [(Step.ALERT_GREW, f"This alert now covers {after.count} in all. {after.message}")]
    return []


def alert_view(group: str, alert: Alert) -> AlertView:
    return AlertView(
        group=group,
        kind=alert.kind,
        opened_at=alert.opened_at,
        message=alert.message,
        count=alert.count,
        vms=alert.vms,
        events=alert.events,
        severity=severity_of(alert.kind, alert.severity),
        facts=alert.facts,
        remedy=remedy_for_alert(group, alert.kind, alert.facts),
    )
