import json
from dataclasses import asdict
from datetime import UTC, datetime, timedelta, timezone
from email.utils import format_datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter

from forewarn_agent.lifecycle import FeedError, parse_feed
from forewarn_protocol.events import Event
from tests.rigs.lifecycle import T0, Story

ENTRY = {
    "EventId": "0B5E7C1D-0000-4000-8000-00000000000A",
    "EventType": "Reboot",
    "EventStatus": "Scheduled",
    "ResourceType": "VirtualMachine",
    "Resources": ["web_1"],
    "NotBefore": "Fri, 15 Jan 2027 08:15:00 GMT",
    "Description": "",
    "EventSource": "User",
    "DurationInSeconds": -1,
}


def entry(*without, **fields):
    return {key: value for key, value in (ENTRY | fields).items() if key not in without}


def parse(*entries):
    return parse_feed(json.dumps({"Events": entries}).encode())


def test_a_users_reboot_has_a_deadline_and_no_known_length():
    assert parse(ENTRY).events == (
        Event(
            id=ENTRY["EventId"],
            type="Reboot",
            status="Scheduled",
            resources=("web_1",),
            source="User",
            not_before=T0 + 900,
        ),
    )


@pytest.mark.parametrize("incarnation", [0, "1", "abc", None])
def test_an_idle_feed_is_healthy_whatever_its_incarnation(incarnation):
    vm = Story(poll=False)
    vm.poll_document(DocumentIncarnation=incarnation)
    assert (vm.picture.feed_ok, vm.steps) == (True, [])


@pytest.mark.parametrize(
    "body",
    [b"", b" \n", b'{"Events": [{"Ev', b"{}", b"[]", b'{"Events": null}', b"<p>", b"[" * 10**6],
    ids=lambda body: body[:16],
)
def test_a_document_with_no_list_of_events_is_a_failed_poll(body):
    with pytest.raises(FeedError):
        parse_feed(body)


def test_a_byte_order_mark_and_odd_letter_case_change_nothing():
    odd = entry(EventType="REBOOT", EventStatus="scheduled", EventSource="user")
    assert parse_feed(json.dumps({"Events": [odd]}).encode("utf-8-sig")) == parse(ENTRY)


def test_a_started_freeze_with_a_blank_deadline_is_one_event_until_it_leaves():
    vm = Story()
    freeze = entry(EventType="Freeze", EventStatus="Started", NotBefore="", DurationInSeconds=6)
    for incarnation in (7, 8):
        vm.poll_document(freeze, DocumentIncarnation=incarnation)
        vm.wait(240)
    assert (vm.steps, vm.ran) == (["seen", "ridden_out", "started"], [])


def test_an_event_that_vanishes_between_incarnations_is_recovered_from():
    vm = Story()
    vm.poll_document(ENTRY, DocumentIncarnation=5)
    vm.drain_for(vm.feed.events[0])
    vm.poll_document(DocumentIncarnation=9)
    assert vm.busy == ["recover"]


def test_a_preempt_with_no_duration_drains_at_once():
    vm = Story()
    vm.poll_document(entry("DurationInSeconds", EventType="Preempt"))
    assert vm.busy == ["drain"]


@pytest.mark.parametrize(
    ("resources", "is_mine"), [(["web_1"], True), (["web_13"], False), (["web_0", "web_1"], True)]
)
def test_a_vm_is_matched_on_its_whole_name_anywhere_in_the_list(resources, is_mine):
    vm = Story()
    vm.poll_document(entry(EventType="Terminate", Resources=resources))
    assert (bool(vm.picture.events), vm.approvals) == (is_mine, [])


def test_of_two_events_from_an_old_api_only_its_own_is_reported():
    vm, old = Story(), entry("Description", "EventSource", "DurationInSeconds")
    vm.poll_document(old, old | {"EventId": "THEIRS", "Resources": ["web_2"]})
    [report] = vm.picture.events
    assert (report.event.id, report.event.source) == (ENTRY["EventId"], "Platform")


@pytest.mark.parametrize(
    "text", ["20270115", "2027-01-15", "soon", "", 1800000000, "Fri, 15 Jan 9999 08:15:00 GMT"]
)
def test_an_unusable_deadline_means_now(text):
    vm = Story()
    vm.poll_document(entry(EventId="12", NotBefore=text))
    assert (vm.picture.events[0].event.not_before, vm.busy) == (None, ["drain"])


@pytest.mark.parametrize(
    "text",
    ["Mon, 15 Jan 2027 08:15:00 GMT", "2027-01-15T08:15:00Z", "2027-01-15T08:15:00.0000000Z"],
)
def test_a_deadline_is_read_in_either_form_whatever_its_weekday(text):
    assert parse(entry(NotBefore=text)).events[0].not_before == T0 + 900


@pytest.mark.parametrize(
    "bare",
    [
        {"EventType": "Preempt", "ResourceType": "VirtualMachine"},
        {"EventType": "SpotRebalanceRecommendation"},
        entry("Resources", "NotBefore", EventType="Redeploy", ResourceName="web_1"),
    ],
)
def test_an_entry_that_names_no_vm_is_reported_once_and_not_acted_on(bare):
    vm = Story()
    vm.poll_document(bare, DocumentIncarnation=0)
    vm.restart()
    assert (vm.steps, vm.ran, vm.approvals) == (["malformed"], [], [])
    assert bare["EventType"] in vm.history[0].message


def test_an_advisory_with_no_deadline_is_only_passed_on():
    vm = Story(hooks=("drain", "notify"))
    advisory = entry(EventType="SpotRebalanceRecommendation", EventStatus="Advisory", NotBefore="")
    vm.poll_document(advisory)
    assert (vm.busy, vm.steps) == (["notify"], ["seen"])
    assert vm.running[0].event_type == "SpotRebalanceRecommendation"


@pytest.mark.parametrize(
    ("damaged", "recovers"),
    [
        (entry(Resources=None), False),
        (entry("EventId"), False),
        (None, False),
        ({"EventType": "SpotRebalanceRecommendation"}, True),
        (entry("EventId", Resources=["web_2"]), True),
    ],
)
def test_an_event_has_not_gone_while_an_unreadable_entry_could_be_it(damaged, recovers):
    vm = Story()
    vm.drain_for(parse(ENTRY).events[0])
    vm.poll_document(damaged)
    assert vm.busy == (["recover"] if recovers else [])


TEXT = st.text(st.characters(exclude_categories=()), max_size=12) | st.just("x" * 3000)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
DAMAGED = VALUES | st.builds(
    lambda changes: ENTRY | changes, st.dictionaries(st.sampled_from(list(ENTRY)), VALUES)
)
EVENT = TypeAdapter(Event)


@given(st.binary())
def test_noise_is_a_failed_poll_and_never_a_crash(body):
    with pytest.raises(FeedError):
        parse_feed(b"{" + body)


@given(st.lists(DAMAGED, max_size=3))
def test_damage_hides_no_other_event_and_what_is_read_is_within_the_protocol(damaged):
    feed = parse(*damaged, ENTRY)
    assert feed.events[-1] == parse(ENTRY).events[0]
    assert len(feed.events) + len(feed.unreadable) == len(damaged) + 1
    for event in feed.events:
        assert EVENT.validate_json(json.dumps(asdict(event))) == event


@given(st.integers(0, 4_000_000_000), st.integers(-720, 720))
def test_any_deadline_survives_both_forms_in_any_zone(seconds, offset_minutes):
    moment = datetime.fromtimestamp(seconds, timezone(timedelta(minutes=offset_minutes)))
    for text in (moment.isoformat(), format_datetime(moment.astimezone(UTC), usegmt=True)):
        assert parse(entry(NotBefore=text)).events[0].not_before == seconds
