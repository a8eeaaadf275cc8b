"""The alert for protection that outlasts its leases: one for each group, beside the ledger."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Final

from forewarn_contract.alerts import AlertKind
from forewarn_contract.policy.document import matches
from forewarn_contract.records import CONTROL_PLANE
from forewarn_contract.wording import listed
from forewarn_control.core.alerts import SUBJECTS_KEPT
from forewarn_control.core.protection import Guard
from forewarn_control.core.state import Alert
from forewarn_control.services.plane import ControlPlane
from forewarn_control.services.protection.ledger import PARTITION, Note, record
from forewarn_control.storage.codec import Codec, key_part
from forewarn_control.storage.model import Conflict, Delete, Expect, Put, Span, Table, Write
from forewarn_protocol.steps import Step

MAX_CAUSE_CHARS: Final = 300


@dataclass(frozen=True)
class GroupAlert:
    group: str
    alert: Alert


_PREFIX: Final = "a|"
_CODEC: Final = Codec(GroupAlert)


def stuck_alerts(plane: ControlPlane, match: str = "*") -> list[GroupAlert]:
    return [each for each, _ in _load(plane) if matches(match, each.group)]


def update_alerts(plane: ControlPlane, stuck: Iterable[Guard], causes: Mapping[str, str]) -> None:
    """`causes` holds ARM's latest refusals, by `vm_id`."""
    by_group = defaultdict(list)
    for guard in stuck:
        by_group[guard.group].append(guard)
    stored = {each.group: (each.alert, etag) for each, etag in _load(plane)}
    for group in sorted({*by_group, *stored}):
        known, etag = stored.get(group, (None, ""))
        key, guards = _PREFIX + key_part(group), by_group[group]
        if known and not guards:
            note = _note(Step.ALERT_RESOLVED, f"Resolved: {known.message}")
            _commit(plane, group, Delete(key, etag), [note])
            continue
        alert = _alert(guards, causes, known.opened_at if known else plane.clock())
        if not known or (known.count, known.vms) != (alert.count, alert.vms):
            write = Put(key, _CODEC.encode(GroupAlert(group, alert)), etag or Expect.ABSENT)
            _commit(plane, group, write, [] if known else [_note(Step.ALERT_OPENED, alert.message)])


def _load(plane: ControlPlane) -> Iterator[tuple[GroupAlert, str]]:
    rows = plane.store.query(Table.LIVE, Span.only(PARTITION), Span.prefix(_PREFIX))
    return ((_CODEC.decode(row.data), row.etag) for row in rows)


def _alert(guards: list[Guard], causes: Mapping[str, str], opened_at: float) -> Alert:
    names = sorted(guard.vm for guard in guards)
    message = (
        f"The protection of {listed(names)} has outlasted its lease, and keeps the set from "
        "scaling in. `forewarn unprotect` lifts it."
    )
    if cause := next((causes[each.vm_id] for each in guards if each.vm_id in causes), None):
        message += f" The sweep's last try failed: {cause[:MAX_CAUSE_CHARS]}"
    return Alert(
        kind=AlertKind.PROTECTION_STUCK,
        opened_at=opened_at,
        message=message,
        count=len(names),
        vms=tuple(names[:SUBJECTS_KEPT]),
    )


def _note(step: str, message: str) -> Note:
    return Note(step, AlertKind.PROTECTION_STUCK, message, CONTROL_PLANE)


def _commit(plane: ControlPlane, group: str, write: Write, notes: list[Note]) -> None:
    # A conflict means that another sweep has done the same.
    with suppress(Conflict):
        plane.commit(PARTITION, [write], [record(plane, note, group) for note in notes])
