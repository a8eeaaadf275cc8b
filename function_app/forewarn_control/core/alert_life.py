"""An alert's life, whoever finds the trouble: it opens once, is revised, and resolves once."""

from collections.abc import Collection
from typing import Final

from forewarn_control.core.state import Alert
from forewarn_protocol.steps import Step

SUBJECTS_KEPT: Final = 20


def revised(
    known: Alert | None,
    kind: str,
    message: str,
    now: float,
    vms: Collection[str],
    events: Collection[str] = (),
) -> Alert:
    return Alert(
        kind=kind,
        opened_at=known.opened_at if known else now,
        message=message,
        count=len(vms),
        vms=tuple(sorted(vms)[:SUBJECTS_KEPT]),
        events=tuple(sorted(events)[:SUBJECTS_KEPT]),
    )


def news_of(before: Alert | None, after: Alert | None) -> list[tuple[str, str]]:
    """The step and message that history, and so the pager, gets for this change."""
    if after and not before:
        return [(Step.ALERT_OPENED, after.message)]
    if before and not after:
        return [(Step.ALERT_RESOLVED, f"Resolved: {before.message}")]
    return []
