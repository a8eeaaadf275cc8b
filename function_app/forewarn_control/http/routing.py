"""What every route shares: the control plane, who may call, and limits on reading a body."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Final, TypeVar

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import TypeAdapter

from forewarn_contract.refusals import Forbidden
from forewarn_control.identity.access import Caller, Gate, Role
from forewarn_control.identity.teams import Team, team_of
from forewarn_control.services.plane import ControlPlane

T = TypeVar("T")

_BODY_REFERENCE: Final = "#/components/schemas/Body{model}"
# The types of request bodies. Their schemas wait for the OpenAPI document, to spare a cold start.
_BODIES: Final[set[type]] = set()


async def _plane(request: Request) -> ControlPlane:
    plane: ControlPlane = request.app.state.plane
    return plane


async def _caller(request: Request) -> Caller:
    gate: Gate = request.app.state.gate
    # It may have to fetch signing keys.
    return await run_in_threadpool(gate.identify, request.headers.get("authorization"))


Plane = Annotated[ControlPlane, Depends(_plane)]
# Any identity in the tenant. An agent's route must go on to ask `Directory.place`.
Identified = Annotated[Caller, Depends(_caller)]


def _needs(role: Role) -> Callable[[Caller], Awaitable[Caller]]:
    async def check(caller: Identified) -> Caller:
        if not caller.may(role):
            message = f"This needs the app role {role}. Have it assigned, then sign in again."
            raise Forbidden("role_missing", message)
        return caller

    return check


Reader = Annotated[Caller, Depends(_needs(Role.READER))]
Operator = Annotated[Caller, Depends(_needs(Role.OPERATOR))]


def _team(plane: Plane, caller: Reader) -> Team | None:
    team = team_of(plane.store, caller)
    if team:
        team.require_listed()
    return team


# For a route that changes a group: None is an Operator. The route must hand it to its service.
Acting = Annotated[Team | None, Depends(_team)]


def takes(kind: type) -> dict[str, Any]:
    """A route's `openapi_extra`, naming its body."""
    _BODIES.add(kind)
    schema = {"$ref": _BODY_REFERENCE.format(model=kind.__name__)}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


def body_schemas() -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind in _BODIES:
        schema = TypeAdapter(kind).json_schema(ref_template=_BODY_REFERENCE)
        found |= schema.pop("$defs", {}) | {kind.__name__: schema}
    return {f"Body{name}": found[name] for name in sorted(found)}
