"""An event can be named by the start of its id, as tables show it."""

from collections.abc import Iterable

from forewarn_contract.refusals import BadInput
from forewarn_contract.wording import listed


def one_event_id(typed: str, candidates: Iterable[str]) -> str | None:
    ids = set(candidates)
    if typed.upper() in ids:
        return typed.upper()
    if len(ids) > 1:
        message = f"Several event ids start with {typed}: {listed(ids)}. Type more of it."
        raise BadInput("ambiguous_event", message)
    return next(iter(ids), None)
