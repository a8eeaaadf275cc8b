"""Refusals that reach a caller, each as a status, a stable code and a sentence."""

from dataclasses import dataclass
from typing import ClassVar


class Refusal(Exception):
    status: ClassVar[int]

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


class BadInput(Refusal):
    status = 400


class Unauthenticated(Refusal):
    status = 401


class Forbidden(Refusal):
    status = 403


class NotFound(Refusal):
    status = 404


class Clash(Refusal):
    """The request is well formed, but the fleet's state rules it out."""

    status = 409


class TooLarge(Refusal):
    status = 413


class Unavailable(Refusal):
    """Something that the control plane depends on is down. Calling again may work."""

    status = 503


@dataclass(frozen=True, kw_only=True)
class Problem:
    """The body of every refusal."""

    reason: str
    message: str
