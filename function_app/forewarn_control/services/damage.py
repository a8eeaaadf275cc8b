"""Rows that cannot be read: alert, set them aside, and go on."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Final

from forewarn_contract.alerts import EVERY_GROUP, AlertKind, Facts, Situation
from forewarn_contract.records import CONTROL_PLANE, Record
from forewarn_contract.wording import listed
from forewarn_control.core.alerts.life import SUBJECTS_KEPT, news_of, revised
from forewarn_control.services.plane import ControlPlane
from forewarn_control.storage.model import Conflict, Delete, Expect, Put, Row, Write
from forewarn_control.storage.rows.fleet import (
    DAMAGE,
    DAMAGE_KEY,
    FLEET,
    POLICY_KEY,
    Damage,
    Fleet,
    held_by,
)
from forewarn_control.storage.rows.set_aside import set_aside

KIND: Final = AlertKind.UNREADABLE_ROW
SET_ASIDE_PER_SWEEP: Final = 100


def report_damage(plane: ControlPlane, fleet: Fleet, found: Sequence[Row]) -> Damage | None:
    """The alert is stored first, so that no row goes unannounced."""
    rows = list({f"{row.partition} {row.key}": row for row in found}.items())[:SET_ASIDE_PER_SWEEP]
    now, known = plane.clock(), fleet.damage
    times = {**(known.set_aside if known else {}), **{name: now for name, _ in rows}}
    latest = sorted(times.items(), key=lambda each: each[1])[-SUBJECTS_KEPT:]
    recent = {name: at for name, at in latest if now - at < plane.timings.incident_s}
    before, damage = known.alert if known else None, None
    if names := [*recent, *fleet.unreadable]:
        message = " ".join(_sentences(fleet, list(recent)))
        facts = _facts(fleet, max(recent.values(), default=now) + plane.timings.incident_s)
        damage = Damage(revised(before, KIND, message, now, names, facts=facts), recent)
    if damage != known:
        etag = fleet.etags.get(DAMAGE_KEY)
        write: Write = Delete(DAMAGE_KEY, etag or "")
        if damage:
            write = Put(DAMAGE_KEY, DAMAGE.encode(damage), etag or Expect.ABSENT)
        records = [
            Record(
                time=now,
                group=EVERY_GROUP,
                step=step,
                reason=KIND,
                message=text,
                actor=CONTROL_PLANE,
                policy_version=fleet.current.version,
            )
            for step, text in news_of(before, damage.alert if damage else None)
        ]
        plane.commit(FLEET, [write], records)
    for _, row in rows:
        with suppress(Conflict):
            set_aside(plane.store, row)
    return damage


def _facts(fleet: Fleet, clears_at: float) -> Facts:
    cause = "A stored row is damaged, or was written by a newer version of Forewarn."
    if POLICY_KEY in fleet.unreadable:
        return Facts(cause=cause)
    if fleet.unreadable:
        return Facts(cause=cause, situation=Situation.HELD, hold=held_by(fleet.unreadable[0]))
    return Facts(cause=cause, clears_at=clears_at)


def _sentences(fleet: Fleet, rows: Sequence[str]) -> Iterator[str]:
    if POLICY_KEY in fleet.unreadable:
        in_force = f"version {fleet.current.version}" if fleet.current.version else "the default"
        yield f"The policy cannot be read, so {in_force} is in force. Apply the policy again."
    if holds := [held_by(key) for key in fleet.unreadable if key != POLICY_KEY]:
        yield (
            f"The hold on {listed(holds)} cannot be read, so every group is held. "
            "Lift that hold with `forewarn release`, or place it again."
        )
    if rows:
        yield f"Stored rows could not be read, and were set aside: {listed(rows)}."
