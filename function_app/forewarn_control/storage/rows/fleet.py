"""The partition that every group shares: the policy and its versions, holds, and uptime."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Final
from urllib.parse import unquote

from forewarn_contract.moment import Moment
from forewarn_contract.policy.document import Policy, PolicyError, matches, parse_policy
from forewarn_contract.records import CONTROL_PLANE
from forewarn_control.core.members.membership import OUTAGES_EXCUSED, UNNOTICED_SWEEPS
from forewarn_control.core.state.rows import Alert, Hold
from forewarn_control.core.state.rules import Rules
from forewarn_control.core.state.timings import Timings
from forewarn_control.storage.codec import Codec, Unreadable, key_part
from forewarn_control.storage.model import Row, Span, Store, Table
from forewarn_protocol.limits import MAX_TIME

FLEET: Final = "fleet"
POLICY_KEY: Final = "c|policy"
UPTIME_KEY: Final = "c|uptime"
DAMAGE_KEY: Final = "c|damage"
_VERSION_PREFIX: Final = "v|"
_HOLD_PREFIX: Final = "c|hold|"
# Ends the key of a team's hold, so that it never takes the place of an Operator's.
_BY_TEAM: Final = "|team"
# What every pass needs sits under one prefix, so that one query reads it.
_CURRENT: Final = Span.prefix("c|")


@dataclass(frozen=True, kw_only=True)
class PolicyVersion:
    """Version 0 is the built-in defaults."""

    version: int = 0
    text: str = ""
    actor: str = ""
    at: Moment | None = None

    @property
    def policy(self) -> Policy:
        return parse_policy(self.text)


@dataclass(frozen=True)
class Uptime:
    """When the sweep has run, and how far it has got."""

    up_since: float
    last_sweep: float
    outages_ended: tuple[float, ...] = ()
    restarted_at: float = 0
    # The partition at which the last sweep ran out of time.
    resume_at: str = ""
    # How far history has been copied in order of VM. 0.1.0 makes no such copy, and drops this
    # field, so that the copying starts again after a rollback.
    indexed_to: str = ""

    def after_outage(self, now: float) -> "Uptime":
        ends = (*self.outages_ended, now)[-OUTAGES_EXCUSED:]
        return replace(self, up_since=now, outages_ended=ends)


@dataclass(frozen=True)
class Damage:
    """The alert for rows that cannot be read."""

    alert: Alert
    # When each of the latest was set aside.
    set_aside: Mapping[str, float]


POLICY: Final = Codec(PolicyVersion)
HOLD: Final = Codec(Hold)
UPTIME: Final = Codec(Uptime)
DAMAGE: Final = Codec(Damage)


def hold_key(match: str, *, by_team: bool = False) -> str:
    return _HOLD_PREFIX + key_part(match) + (_BY_TEAM if by_team else "")


def _is_on(hold: Hold, group: str) -> bool:
    return hold.match == group if hold.by_team else matches(hold.match, group)


def version_key(version: int) -> str:
    return f"{_VERSION_PREFIX}{version:09d}"


@dataclass(frozen=True)
class Fleet:
    # The latest that can be read.
    current: PolicyVersion
    # By their rows' keys. One that cannot be read stands as an ordinary hold on every group.
    holds: Mapping[str, Hold] = field(default_factory=dict)
    uptime: Uptime | None = None
    damage: Damage | None = None
    # The keys of the policy and the holds that could not be read.
    unreadable: tuple[str, ...] = ()
    etags: dict[str, str] = field(default_factory=dict)

    def uptime_at(self, now: float, timings: Timings) -> Uptime:
        """A gap between sweeps is taken as an outage that has only now ended."""
        known = self.uptime or Uptime(now, now)
        if now - known.last_sweep <= UNNOTICED_SWEEPS * timings.sweep_s:
            return known
        return known.after_outage(now)

    def holds_on(self, now: float) -> list[Hold]:
        return [hold for hold in self.holds.values() if now < hold.until]

    def rules_for(self, group: str, now: float, timings: Timings) -> Rules:
        uptime = self.uptime_at(now, timings)
        ends = uptime.outages_ended
        return Rules(
            now=now,
            policy=self.current.policy.for_group(group),
            policy_version=self.current.version,
            holds=tuple(hold for hold in self.holds_on(now) if _is_on(hold, group)),
            up_since=uptime.up_since,
            restarted_at=uptime.restarted_at,
            excused_since=ends[0] if len(ends) == OUTAGES_EXCUSED else 0,
            timings=timings,
        )


def load_fleet(store: Store) -> Fleet:
    rows = {row.key: row for row in store.query(Table.LIVE, Span.only(FLEET), _CURRENT)}
    policy = _usable(rows[POLICY_KEY]) if POLICY_KEY in rows else PolicyVersion()
    holds = {k: HOLD.decode_or_none(rows[k].data) for k in rows if k.startswith(_HOLD_PREFIX)}
    uptime, damage = rows.get(UPTIME_KEY), rows.get(DAMAGE_KEY)
    return Fleet(
        current=policy or _last_usable(store),
        holds={key: hold or _in_place_of(key) for key, hold in holds.items()},
        uptime=UPTIME.decode_or_none(uptime.data) if uptime else None,
        damage=DAMAGE.decode_or_none(damage.data) if damage else None,
        unreadable=tuple(key for key, read in {POLICY_KEY: policy, **holds}.items() if not read),
        etags={key: row.etag for key, row in rows.items()},
    )


def held_by(key: str) -> str:
    """The name or glob in a hold's key."""
    return unquote(key.removeprefix(_HOLD_PREFIX).removesuffix(_BY_TEAM).replace("=", "%"))


def _in_place_of(key: str) -> Hold:
    reason = (
        f"The hold on {held_by(key)} cannot be read. Lift it with `forewarn release`, or place it "
        "again."
    )
    return Hold(match="*", reason=reason, actor=CONTROL_PLANE, at=0, until=MAX_TIME, strict=False)


def _usable(row: Row) -> PolicyVersion | None:
    with suppress(Unreadable, PolicyError):
        stored = POLICY.decode(row.data)
        parse_policy(stored.text)
        return stored
    return None


def _versions(store: Store) -> list[Row]:
    return list(store.query(Table.LIVE, Span.only(FLEET), Span.prefix(_VERSION_PREFIX)))


def _last_usable(store: Store) -> PolicyVersion:
    return next(filter(None, map(_usable, reversed(_versions(store)))), PolicyVersion())


def last_version(store: Store, fleet: Fleet) -> int:
    """The highest that is stored, whether or not it can be read."""
    stored = _versions(store) if POLICY_KEY in fleet.unreadable else ()
    return int(stored[-1].key.removeprefix(_VERSION_PREFIX)) if stored else fleet.current.version


def load_policy(store: Store, version: int | None = None) -> PolicyVersion | None:
    """That version, or the one in force. None if it was never stored."""
    row = store.get(Table.LIVE, FLEET, POLICY_KEY if version is None else version_key(version))
    if row and version is None:
        return _usable(row) or _last_usable(store)
    return POLICY.decode(row.data) if row else None


def current_policy(store: Store) -> PolicyVersion:
    """One row, for a caller that needs no holds."""
    return load_policy(store) or PolicyVersion()
