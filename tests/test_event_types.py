"""The places that cannot take their list of event types from the protocol keep up with it."""

from forewarn_protocol.events import (
    APPROVABLE_TYPES,
    GOVERNED_TYPES,
    AgentPolicy,
    Event,
    EventStatus,
    EventType,
    Handling,
    handling_of,
)
from forewarn_sim.azure.feed import DOCUMENTED_NOTICE_S

TYPES = {kind for name, kind in vars(EventType).items() if name.isupper()}
AZURES_TYPES = TYPES - {EventType.MAINTENANCE}


def test_each_of_azures_types_has_a_handling():
    for kind in AZURES_TYPES:
        event = Event(id="a", type=kind, status=EventStatus.SCHEDULED, resources=("web_0",))
        assert handling_of(event, AgentPolicy()) is not Handling.UNKNOWN, kind


def test_a_preempt_is_never_approved_and_the_policy_cannot_hold_back_a_terminate():
    assert AZURES_TYPES - set(APPROVABLE_TYPES) == {"Preempt"}
    assert AZURES_TYPES - set(GOVERNED_TYPES) == {"Preempt", "Terminate"}


def test_the_fake_azure_and_so_the_demo_can_raise_each_type():
    assert set(DOCUMENTED_NOTICE_S) == AZURES_TYPES
