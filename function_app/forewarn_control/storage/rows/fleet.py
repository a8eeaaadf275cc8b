"""The partition that every group shares: the policy and its versions, holds, and uptime."""

from dataclasses import dataclass, field
from typing import Final

from forewarn_contract.moment import Moment
from forewarn_contract.policy.document import Policy, matches, parse_policy
from forewarn_control.core.membership import UNNOTICED_SWEEPS
from forewarn_control.core.rules import Rules
from forewarn_control.core.state import Hold
from forewarn_control.core.timings import Timings
from forewarn_control.storage.codec import Codec, key_part
from forewarn_control.storage.model import Span, Store, Table

FLEET: Final = "fleet"
POLICY_KEY: Final = "c|policy"
UPTIME_KEY: Final = "c|uptime"
_HOLD_PREFIX: Final = "c|hold|"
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
    up_since: float
    last_sweep: float


POLICY: Final = Codec(PolicyVersion)
HOLD: Final = Codec(Hold)
UPTIME: Final = Codec(Uptime)


def hold_key(match: str) -> str:
    return _HOLD_PREFIX + key_part(match)


def version_key(version: int) -> str:
    return f"v|{version:09d}"


@dataclass(frozen=True)
class Fleet:
    current: PolicyVersion
    holds: tuple[Hold, ...] = ()
    uptime: Uptime | None = None
    etags: dict[str, str] = field(default_factory=dict)

    def up_since(self, now: float, timings: Timings) -> float:
        """A gap between sweeps is taken as an outage that has only now ended."""
        if self.uptime and now - self.uptime.last_sweep <= UNNOTICED_SWEEPS * timings.sweep_s:
            return self.uptime.up_since
        return now

    def holds_on(self, now: float) -> list[Hold]:
        return [hold for hold in self.holds if now < hold.until]

    def rules_for(self, group: str, now: float, timings: Timings) -> Rules:
        return Rules(
            now=now,
            policy=self.current.policy.for_group(group),
            policy_version=self.current.version,
            holds=tuple(hold for hold in self.holds_on(now) if matches(hold.match, group)),
            up_since=self.up_since(now, timings),
            timings=timings,
        )


def load_fleet(store: Store) -> Fleet:
    rows = {row.key: row for row in store.query(Table.LIVE, Span.only(FLEET), _CURRENT)}
    policy, uptime = rows.get(POLICY_KEY), rows.get(UPTIME_KEY)
    return Fleet(
        current=POLICY.decode(policy.data) if policy else PolicyVersion(),
        holds=tuple(HOLD.decode(rows[key].data) for key in rows if key.startswith(_HOLD_PREFIX)),
        uptime=UPTIME.decode(uptime.data) if uptime else None,
        etags={key: row.etag for key, row in rows.items()},
    )


def load_policy(store: Store, version: int | None = None) -> PolicyVersion | None:
    """That version, or the current one. None if it was never stored."""
    row = store.get(Table.LIVE, FLEET, POLICY_KEY if version is None else version_key(version))
    return POLICY.decode(row.data) if row else None


def current_policy(store: Store) -> PolicyVersion:
    """One row, for a caller that needs no holds."""
    return load_policy(store) or PolicyVersion()
