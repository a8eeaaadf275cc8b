"""The policy file: reading it, and working out the values that apply to one group."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Final, Self

import tomli
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from forewarn_contract.alerts import EVERY_GROUP, AlertKind, AlertSeverity, gravest, severity_of
from forewarn_contract.policy.calendar import Blackout, Window
from forewarn_contract.policy.fields import Section, number, one_of
from forewarn_protocol.events import GOVERNED_TYPES, AgentPolicy, LongFreeze, Rejoin
from forewarn_protocol.typos import pasted_character_hint

MAX_POLICY_BYTES: Final = 64 * 1024
BUILT_IN_BUDGET: Final = "20%"
# For a group whose members must answer a roll call with their heartbeats.
QUICK_HEARTBEAT_S: Final = 60
PROBLEMS_SHOWN: Final = 10
# A route must not be able to send the app's own credentials, or post to its token endpoint.
_PLATFORM_SETTING: Final = re.compile(
    r"IDENTITY_|MSI_|WEBSITE_|APPSETTING_|AZUREWEBJOBS|AZURE_|FUNCTIONS_|CONTAINER_"
    r"|APPLICATIONINSIGHTS_|FOREWARN_(?!ALERT_)",
    re.IGNORECASE,
)


class ApprovalMode:
    AUTO: Final = "auto"
    MANUAL: Final = "manual"
    NEVER: Final = "never"


class PolicyError(ValueError):
    """Each line names the file, the key and what is allowed."""


def _read_budget(value: object) -> int | str:
    if type(value) is int and value >= 1:
        return value
    match = re.fullmatch(r"\s*([0-9]{1,3})\s*%\s*", str(value))
    if match and 1 <= int(match[1]) <= 100:
        return f"{int(match[1])}%"
    allowed = 'a count from 1, without quotes, or "1%" to "100%"'
    raise ValueError(f"{value!r} is not allowed; use {allowed}")


def _vms_in(budget: int | str, members: int) -> int:
    return budget if isinstance(budget, int) else max(1, members * int(budget[:-1]) // 100)


def _read_approval(value: object) -> dict[str, str]:
    read_mode = one_of((ApprovalMode.AUTO, ApprovalMode.MANUAL, ApprovalMode.NEVER))
    if not isinstance(value, dict):
        return dict.fromkeys(GOVERNED_TYPES, read_mode(value))
    modes = {one_of(GOVERNED_TYPES)(kind): read_mode(mode) for kind, mode in value.items()}
    if len(modes) < len(value):
        raise ValueError("names one event type twice")
    return modes


def _read_setting_name(value: str) -> str:
    # The value is not repeated, since the likely mistake is to paste the secret itself.
    if not re.fullmatch(r"[A-Za-z_]\w{0,63}", value, re.ASCII) or re.fullmatch(
        r"[^\W_]{32}", value
    ):
        raise ValueError("must be the name of an app setting, such as PAGER_KEY, not the secret")
    if _PLATFORM_SETTING.match(value):
        raise ValueError(f"{value} belongs to Azure or Forewarn; name a setting of your own")
    return value


Pattern = Annotated[
    str, Field(min_length=1, max_length=256), AfterValidator(lambda text: text.strip().lower())
]


def _as_list(value: object) -> object:
    if value == []:
        raise ValueError("must not be empty")
    return value if isinstance(value, list | tuple) else [value]


def _read_object_id(value: object) -> str:
    text = str(value).strip().lower()
    if not re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", text):
        raise ValueError(
            f"{value!r} is not an object id; use the id that Entra shows for the user, group or "
            "service principal, and not a name"
        )
    return text


ObjectIds = Annotated[
    tuple[Annotated[str, BeforeValidator(_read_object_id)], ...],
    BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value]),
]
Patterns = Annotated[tuple[Pattern, ...], BeforeValidator(_as_list)]
_read_rejoin = one_of((Rejoin.AFTER_EVENT, Rejoin.AFTER_BOOT))
_read_long_freeze = one_of((LongFreeze.DRAIN_IF_ROOM, LongFreeze.DRAIN, LongFreeze.RIDE_OUT))


@dataclass(frozen=True, kw_only=True)
class GroupPolicy:
    """The values in force for one group. The defaults here are the product's defaults."""

    max_unavailable: int | str | None = None
    min_available: int | None = None
    max_unavailable_zones: int | None = None
    ride_out_freeze_s: float = AgentPolicy.ride_out_freeze_s
    long_freeze: str = AgentPolicy.long_freeze
    approval: Mapping[str, str] = field(
        default_factory=lambda: dict.fromkeys(GOVERNED_TYPES, ApprovalMode.AUTO)
    )
    # None: it follows from the group's size and shape.
    heartbeat_s: float | None = None
    rejoin: str = AgentPolicy.rejoin
    windows: tuple[Window, ...] = ()
    blackouts: tuple[Blackout, ...] = ()
    operators: tuple[str, ...] = ()

    def most_unavailable(self, members: int) -> int | None:
        """`max_unavailable` in VMs, or the default limit if the policy sets no limit at all."""
        has_other = self.min_available or self.max_unavailable_zones
        budget = self.max_unavailable or (None if has_other else BUILT_IN_BUDGET)
        return None if budget is None else _vms_in(budget, members)

    def preferred_unavailable(self, members: int) -> int | None:
        """If the policy sets another kind of limit, the default limit only sets the pace."""
        has_limit = self.most_unavailable(members) is not None
        return None if has_limit else _vms_in(BUILT_IN_BUDGET, members)

    def slots(self, members: int) -> int:
        """How many VMs of a healthy group may be out at once."""
        most = self.most_unavailable(members)
        above_floor = max(0, members - (self.min_available or 0))
        return above_floor if most is None else min(most, above_floor)

    def for_agents(self, version: int, heartbeat_s: float = AgentPolicy.heartbeat_s) -> AgentPolicy:
        return AgentPolicy(
            version=version,
            ride_out_freeze_s=self.ride_out_freeze_s,
            long_freeze=self.long_freeze,
            min_available=self.min_available,
            heartbeat_s=self.heartbeat_s or heartbeat_s,
            rejoin=self.rejoin,
        )


class PolicyKeys(Section):
    """`[defaults]`. A new policy key is a field here and in GroupPolicy."""

    max_unavailable: Annotated[int | str | None, BeforeValidator(_read_budget)] = None
    min_available: Annotated[int | None, BeforeValidator(number(1, 100_000, whole=True))] = None
    max_unavailable_zones: Annotated[int | None, BeforeValidator(number(1, 100, whole=True))] = None
    ride_out_freeze_s: Annotated[float | None, BeforeValidator(number(0, 3600))] = None
    long_freeze: Annotated[str | None, BeforeValidator(_read_long_freeze)] = None
    approval: Annotated[dict[str, str] | None, BeforeValidator(_read_approval)] = None
    heartbeat_s: Annotated[float | None, BeforeValidator(number(1, 900))] = None
    rejoin: Annotated[str | None, BeforeValidator(_read_rejoin)] = None
    windows: tuple[Window, ...] | None = None
    blackouts: tuple[Blackout, ...] | None = None

    def over(self, base: GroupPolicy) -> GroupPolicy:
        given = {key: getattr(self, key) for key in self.model_fields_set - {"match"}}
        given["approval"] = {**base.approval, **(self.approval or {})}
        # A group's own blackout must not cancel the company's.
        given["blackouts"] = (*base.blackouts, *(self.blackouts or ()))
        return replace(base, **given)

    @classmethod
    def unknown(cls, key: str, allowed: Iterable[str]) -> str:
        if key == "operators":
            return "'operators' goes in a [[groups]] rule, which names the team's groups"
        return super().unknown(key, allowed)


class Matching(Section):
    """A table that applies to the groups that any of its names or globs matches."""

    match: Patterns

    @property
    def label(self) -> str:
        return ", ".join(self.match)

    def applies_to(self, group: str) -> bool:
        return any(matches(pattern, group) for pattern in self.match)


class GroupRule(Matching, PolicyKeys):
    operators: ObjectIds = ()


class AlertRoute(Matching):
    match: Patterns = ("*",)
    format: Annotated[str, BeforeValidator(one_of(("pagerduty", "teams", "slack", "json")))]
    secret: Annotated[str, AfterValidator(_read_setting_name)]
    kinds: tuple[Annotated[str, BeforeValidator(one_of(AlertKind))], ...] = tuple(AlertKind)
    min_severity: Annotated[str, BeforeValidator(one_of(AlertSeverity))] = AlertSeverity.WARNING
    notices: StrictBool = False
    # What a hook printed may hold a secret.
    hook_output: StrictBool = False

    @model_validator(mode="after")
    def _is_of_use(self) -> Self:
        if self.notices and self.format == "pagerduty":
            raise ValueError("notices would page for routine events; use slack, teams or json")
        if not self.notices and not any(self.takes(k, EVERY_GROUP, gravest(k)) for k in AlertKind):
            raise ValueError("kinds and min_severity leave this route nothing to send")
        return self

    def takes(self, kind: str, group: str, severity: str) -> bool:
        is_grave = self.min_severity in (AlertSeverity.WARNING, severity_of(kind, severity))
        return kind in self.kinds and is_grave and (group == EVERY_GROUP or self.applies_to(group))


class Policy(Section):
    defaults: PolicyKeys = PolicyKeys()
    groups: tuple[GroupRule, ...] = ()
    alerts: tuple[AlertRoute, ...] = ()

    @classmethod
    def unknown(cls, key: str, allowed: Iterable[str]) -> str:
        if key == "operators":
            return PolicyKeys.unknown(key, allowed)
        if key in PolicyKeys.model_fields:
            return f"{key!r} is in no table; put it under [defaults] or a [[groups]] rule"
        return super().unknown(key, allowed)

    def rule_for(self, group: str) -> GroupRule | None:
        return next((rule for rule in self.groups if rule.applies_to(group)), None)

    def for_group(self, group: str) -> GroupPolicy:
        defaults = self.defaults.over(GroupPolicy())
        rule = self.rule_for(group)
        return rule.over(defaults) if rule else defaults


def matches(pattern: str, group: str) -> bool:
    """Whether a name or glob matches the whole of a group's name, in any letter case."""
    # A tag's value may hold brackets, so a name must match itself even where its glob would not.
    return pattern.lower() == group or fnmatchcase(group, pattern.lower())


def policy_text(content: bytes, source: str) -> str:
    """A policy file's text, with no byte-order mark and with plain line ends."""
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise PolicyError(f"{source}: is not UTF-8 text; save it as UTF-8") from None


@lru_cache(maxsize=8)
def parse_policy(text: str, source: str = "policy") -> Policy:
    if len(text.encode(errors="replace")) > MAX_POLICY_BYTES:
        raise PolicyError(f"{source}: is larger than the limit of {MAX_POLICY_BYTES // 1024} KiB")
    try:
        tables = tomli.loads(text)
    except RecursionError:
        raise PolicyError(f"{source}: is nested too deeply") from None
    except ValueError as error:
        hint = pasted_character_hint(error)
        raise PolicyError(f"{source}: is not valid TOML: {error}{hint}") from None
    try:
        return Policy.model_validate(tables)
    except ValidationError as error:
        problems = [f"{source}: {_describe(each)}" for each in error.errors()[:PROBLEMS_SHOWN]]
        raise PolicyError("\n".join(problems)) from None


def _describe(problem: ErrorDetails) -> str:
    path = "".join(f"[{at + 1}]" if isinstance(at, int) else f".{at}" for at in problem["loc"])
    # A `match` of one name was not written as a list.
    path = path.removesuffix("[1]") if path.endswith(".match[1]") else path
    plain_words = {
        "missing": "is required",
        "bool_type": "must be true or false, without quotes",
        "string_type": "must be text in quotes",
        "string_too_short": "must not be empty",
        "tuple_type": "must be a list, such as [...] or a [[double-bracket]] table",
    }
    message = plain_words.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{path.lstrip('.')}: {message}" if path else message
