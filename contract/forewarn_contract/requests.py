"""The bodies and queries of the operator's routes."""

from typing import Annotated, Final, Self

from pydantic import (
    AfterValidator,
    AwareDatetime,
    BaseModel,
    Field,
    StringConstraints,
    model_validator,
)

from forewarn_contract.arm.ids import ComputeId
from forewarn_contract.protection import MAX_LEASE_S, Level
from forewarn_protocol.events import Terms
from forewarn_protocol.limits import (
    MAX_GROUP_TAG_CHARS,
    MAX_HOLD_DAYS,
    MAX_NAME_CHARS,
    VM_ID_PATTERN,
)
from forewarn_protocol.sync import VmFacts

MAX_FILTER_CHARS: Final = 256
MAX_REASON_CHARS: Final = 500
MAX_HOLD_S: Final = MAX_HOLD_DAYS * 86400
MAX_PAGE_RECORDS: Final = 5000


def _instance_id(text: str) -> str:
    if not ComputeId.parse(text).instance:
        raise ValueError("must be the id of a scale set's instance")
    return text


def _protecting(level: Level) -> Level:
    if level is Level.NONE:
        raise ValueError(f"must be {Level.SCALE_IN} or {Level.SCALE_SET_ACTIONS}")
    return level


def _comparable(terms: Terms) -> Terms:
    return Terms(type=terms.type, vms=tuple(sorted({name.lower() for name in terms.vms})))


Name = Annotated[str, Field(min_length=1, max_length=MAX_FILTER_CHARS, pattern=r"\S")]
Filter = Annotated[str | None, Field(min_length=1, max_length=MAX_FILTER_CHARS)]
Steps = Annotated[str | None, Field(min_length=1, max_length=4 * MAX_FILTER_CHARS)]
# Why a person stepped in, for history.
Why = Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_REASON_CHARS)]
# A record's `position`.
Cursor = Annotated[str | None, Field(pattern=r"^0[0-3][0-9]{15}\|[0-9a-f]{1,64}$")]
# Chosen by the caller, which makes a repeated request harmless.
LeaseId = Annotated[str, Field(pattern=r"^[0-9A-Za-z-]{8,64}$")]
Seconds = Annotated[float, Field(gt=0, le=MAX_LEASE_S)]
Protecting = Annotated[Level, AfterValidator(_protecting)]


class HoldRequest(BaseModel):
    group: Name
    for_s: float | None = Field(None, gt=0, le=MAX_HOLD_S)
    until: AwareDatetime | None = None
    reason: str = Field(min_length=1, max_length=MAX_REASON_CHARS)
    strict: bool = False

    @model_validator(mode="after")
    def _has_one_end(self) -> Self:
        if (self.for_s is None) == (self.until is None):
            raise ValueError("give either for_s or until")
        return self


class ReleaseRequest(BaseModel):
    group: Name
    reason: Why = ""


class ApproveRequest(BaseModel):
    event: Name
    force: bool = False
    reason: Why = ""
    # As the operator was shown them. If the event now differs, nothing is approved.
    terms: Annotated[Terms, AfterValidator(_comparable)] | None = None


class VmRequest(BaseModel):
    vm: Name
    group: Name | None = None
    reason: Why = ""


class ForgetRequest(VmRequest):
    force: bool = False


class PolicyRequest(BaseModel):
    text: str
    # The version that the caller planned against.
    base_version: int | None = Field(None, ge=0)
    # Apply it though a rule looks mistyped, or is hidden.
    allow_unmatched: bool = False


class HistoryQuery(BaseModel):
    """Every filter ignores letter case."""

    since: AwareDatetime | None = None
    until: AwareDatetime | None = None
    group: Filter = Field(None, description="A name or a glob")
    vm: Filter = Field(None, description="A name, a glob or a vmId")
    event: Filter = Field(None, description="An event's id, or the start of it")
    type: Filter = None
    step: Steps = Field(None, description="One step, or several with commas between")
    reason: Filter = None
    actor: Filter = Field(None, description="A name or a glob")
    text: Filter = Field(None, description="Words in the message, or in any name")
    limit: int = Field(1000, ge=1, le=MAX_PAGE_RECORDS)
    cursor: Cursor = None


class OwnLease(BaseModel):
    vm: VmFacts
    lease_id: LeaseId


class OwnLeaseRequest(OwnLease):
    for_s: Seconds


class InstanceRequest(BaseModel):
    """The VM, as the operator read it in ARM. Nothing is written unless ARM shows this `vm_id`."""

    instance: Annotated[str, AfterValidator(_instance_id)]
    vm_id: str = Field(pattern=VM_ID_PATTERN)
    name: str = Field(min_length=1, max_length=MAX_NAME_CHARS)
    group: str = Field(min_length=1, max_length=MAX_GROUP_TAG_CHARS)


class KeepRequest(InstanceRequest):
    level: Protecting


class LeaseRequest(KeepRequest):
    lease_id: LeaseId
    for_s: Seconds
