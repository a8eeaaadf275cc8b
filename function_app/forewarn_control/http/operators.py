"""The routes that people and pipelines call."""

import os
from typing import Annotated

from fastapi import APIRouter, Query, Response
from fastapi.responses import PlainTextResponse

from forewarn_contract.answers import (
    Applied,
    Done,
    Explanation,
    HistoryPage,
    HoldPlaced,
    HoldView,
    Identity,
    MemberView,
    Plan,
    PolicyView,
    RouteTest,
    Status,
)
from forewarn_contract.refusals import NotFound
from forewarn_contract.requests import (
    ApproveRequest,
    ForgetRequest,
    HistoryQuery,
    HoldRequest,
    PolicyRequest,
    ReleaseRequest,
    VmRequest,
)
from forewarn_contract.web.bodies import NameInQuery, json_body
from forewarn_control.http.routing import Acting, Operator, Plane, Reader, takes
from forewarn_control.identity.teams import team_of
from forewarn_control.services.alerting.dispatch import Dispatcher
from forewarn_control.services.holds import hold_groups, release_holds
from forewarn_control.services.operations import approve_event, approve_for_vm, forget_vm
from forewarn_control.services.policies import apply_policy, plan_policy
from forewarn_control.services.queries.explain import explain_event
from forewarn_control.services.queries.history import search_history
from forewarn_control.services.queries.status import fleet_status, list_members
from forewarn_control.services.teams import rights_of
from forewarn_control.storage.rows.fleet import load_policy

router = APIRouter(prefix="/api/v1", tags=["operators"])


@router.get("/me")
def me(plane: Plane, caller: Reader) -> Identity:
    team = team_of(plane.store, caller)
    groups = list(rights_of(plane, team)) if team and team.is_listed else []
    return Identity(name=caller.name, roles=sorted(caller.roles), groups=groups)


@router.get("/status")
def status(plane: Plane, _: Reader, group: NameInQuery = "*") -> Status:
    return fleet_status(plane, group)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(plane: Plane, _: Reader) -> Response:
    # Here, to spare a cold start.
    from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

    from forewarn_control.services.queries.metrics import render_metrics

    return Response(render_metrics(fleet_status(plane)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/members")
def members(plane: Plane, _: Reader, group: NameInQuery = "*") -> list[MemberView]:
    return list(list_members(plane, group))


@router.get("/history")
def history(plane: Plane, _: Reader, query: Annotated[HistoryQuery, Query()]) -> HistoryPage:
    return search_history(plane, query)


@router.get("/explain")
def explain(plane: Plane, _: Reader, event: NameInQuery) -> Explanation:
    return explain_event(plane, event)


@router.get("/policy")
def policy(
    plane: Plane, _: Reader, version: Annotated[int | None, Query(ge=0, lt=10**9)] = None
) -> PolicyView:
    found = load_policy(plane.store, version)
    if found is None and version:
        raise NotFound("no_such_version", f"The policy has no version {version}.")
    return PolicyView(**vars(found)) if found else PolicyView()


@router.post("/policy/plan", openapi_extra=takes(PolicyRequest))
def plan(plane: Plane, _: Reader, body: Annotated[PolicyRequest, json_body(PolicyRequest)]) -> Plan:
    return plan_policy(plane, body.text)


@router.post("/policy/apply", openapi_extra=takes(PolicyRequest))
def apply(
    plane: Plane, caller: Operator, body: Annotated[PolicyRequest, json_body(PolicyRequest)]
) -> Applied:
    return apply_policy(
        plane, body.text, body.base_version, caller.name, allow_unmatched=body.allow_unmatched
    )


@router.post("/hold", openapi_extra=takes(HoldRequest))
def hold(
    plane: Plane, caller: Reader, team: Acting, body: Annotated[HoldRequest, json_body(HoldRequest)]
) -> HoldPlaced:
    return hold_groups(plane, body, caller.name, team)


@router.post("/release", openapi_extra=takes(ReleaseRequest))
def release(
    plane: Plane,
    caller: Reader,
    team: Acting,
    body: Annotated[ReleaseRequest, json_body(ReleaseRequest)],
) -> list[HoldView]:
    released = release_holds(plane, body.group, caller.name, body.reason, team)
    return [HoldView(**vars(each)) for each in released]


@router.post("/approve", openapi_extra=takes(ApproveRequest))
def approve(
    plane: Plane,
    caller: Reader,
    team: Acting,
    body: Annotated[ApproveRequest, json_body(ApproveRequest)],
) -> Done:
    return approve_event(
        plane,
        body.event,
        caller.name,
        force=body.force,
        reason=body.reason,
        terms=body.terms,
        team=team,
    )


@router.post("/approve-vm", openapi_extra=takes(VmRequest))
def approve_vm(
    plane: Plane, caller: Reader, team: Acting, body: Annotated[VmRequest, json_body(VmRequest)]
) -> Done:
    """Have another VM of the same set approve for a hung VM, without waiting for a drain."""
    return approve_for_vm(plane, body.vm, body.group, caller.name, body.reason, team)


@router.post("/forget", openapi_extra=takes(ForgetRequest))
def forget(
    plane: Plane,
    caller: Reader,
    team: Acting,
    body: Annotated[ForgetRequest, json_body(ForgetRequest)],
) -> Done:
    return forget_vm(
        plane, body.vm, body.group, caller.name, force=body.force, reason=body.reason, team=team
    )


@router.post("/alerts/test")
def test_alerts(plane: Plane, caller: Operator) -> list[RouteTest]:
    return list(Dispatcher(plane, os.environ).test_routes(caller.name))
