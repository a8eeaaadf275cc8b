"""Telling `status` that storage keeps failing agents' calls.

What a failed call would have stored is missing, so its group's own rows can look calm.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from forewarn_contract.alerts import EVERY_GROUP, AlertKind, Facts
from forewarn_contract.answers import AlertView
from forewarn_contract.wording import listed
from forewarn_control.core.alerts.life import alert_view
from forewarn_control.core.state.rows import Alert
from forewarn_control.services.plane import ControlPlane
from forewarn_control.storage.codec import Unreadable
from forewarn_control.storage.model import Conflict, Expect, Put, StoreError
from forewarn_control.storage.rows.failures import FAILURES
from forewarn_control.storage.rows.fleet import FLEET

SHARED_EVERY_S: Final = 10


@contextmanager
def noting_failures(plane: ControlPlane, group: str = "") -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        # A damaged row has an alert of its own.
        if not isinstance(error, Unreadable):
            note_failure(plane, group, str(error))
        raise


def note_failure(plane: ControlPlane, group: str, cause: str) -> None:
    """Other instances answer `status` too, so a serious run is stored, if storage will take it."""
    log, now = plane.failures, plane.clock()
    run = log.add(group, cause, now)
    if run.is_serious(now) and now - log.shared_at >= SHARED_EVERY_S:
        log.shared_at = now
        with suppress(StoreError, Conflict):
            plane.commit(FLEET, [Put(FAILURES.key(), FAILURES.codec.encode(run), Expect.ANYTHING)])


def storage_alerts(plane: ControlPlane) -> Iterator[AlertView]:
    runs = [plane.failures.run, *(each.value for each in FAILURES.all(plane.store, FLEET))]
    serious = [run for run in runs if run and run.is_serious(plane.clock())]
    if not serious:
        return
    whose = listed({group for run in serious for group in run.groups}) or "some VMs"
    alert = Alert(
        kind=AlertKind.STORAGE_FAILING,
        opened_at=min(run.since for run in serious),
        message=f"Storage is throttled or failing, so drains may not start for {whose}.",
        count=0,
        facts=Facts(cause=max(serious, key=lambda run: run.last).cause),
    )
    yield alert_view(EVERY_GROUP, alert)
