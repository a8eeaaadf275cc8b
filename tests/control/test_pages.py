"""Who is woken, and what the page tells them."""

import json
import shlex

import pytest

from forewarn_control.services.alerting import formats
from forewarn_control.services.holds import place_hold
from forewarn_protocol.sync import Drain, Phase
from tests.rigs.plane.paging import Alerting, route
from tests.rigs.plane.rolls import Rolling
from tests.rigs.plane.stories import announce, drain, reboot

KEY = "k" * 32
SUBSCRIPTION = "11111111-2222-3333-4444-555555555555"
ERRORS = route("json", keys='min_severity = "error"')
NEVER = '[defaults]\nmax_unavailable = 1\napproval = "never"\n'
SECRET = "postgres://app:hunter2@db"


def force(world, vm):
    event = world.event("Reboot", vm, due_in=100)
    vm.note(event, "drain_started", "forced")
    vm.report(event, Phase.DRAINED, drain=Drain.DONE, forced=True)
    return event


def fail_twice(world, vm):
    event = announce(world, "Reboot", vm)
    vm.note(event, "drain_failed", message=f"The drain hook exited 1. Its output ended:\n{SECRET}")
    vm.fail(event, 2)
    return event


def test_a_forced_drain_wakes_someone_only_once_it_breaks_a_limit(receiver):
    world = Alerting(NEVER + ERRORS, HOOK=receiver.url)
    vms = world.scale_set(6)
    force(world, vms[0])
    world.wait(30)
    assert (world.alerts()["drain_forced"].severity, receiver.told()) == ("warning", [])
    for vm in vms[1:4]:
        force(world, vm)
    world.wait(30)
    [page] = [each for each in receiver.bodies if each["kind"] == "drain_forced"]
    cause = "A limit broke: 4 of 6 VMs were out at once, and the budget is 1."
    assert (page["severity"], page["alerts"][0]["cause"]) == ("error", cause)
    for vm in reversed(vms[:4]):
        vm.note(None, "recovered")
        vm.recover()
    assert world.alerts()["drain_forced"].facts.cause == cause
    world.wait(960)
    assert {each["id"]: each["state"] for each in receiver.bodies}[page["id"]] == "resolved"


def test_a_route_for_warnings_hears_again_when_one_becomes_an_error(receiver):
    world = Alerting(route("json", keys='kinds = ["drain_slow"]'), HOOK=receiver.url)
    vm, _ = world.scale_set(2)
    event = announce(world, "Reboot", vm, due_in=4000)
    vm.report(event, Phase.DRAINING, drain=Drain.RUNNING, admission=vm.report(event).admission)
    world.wait(600)
    assert [each["severity"] for each in receiver.bodies] == ["warning", "error"]
    vm.drain(event)
    world.sweep()
    assert len({each["id"] for each in receiver.bodies if each["state"] == "resolved"}) == 2


@pytest.mark.parametrize(("apart_s", "told"), [(60, [("open", "drain_forced")]), (300, [])])
def test_drains_forced_during_our_outage_are_judged_by_their_journals(receiver, apart_s, told):
    world = Alerting(NEVER + ERRORS, HOOK=receiver.url)
    vms = world.scale_set(3)
    began, world.now = world.now, world.now + 900
    for number, vm in enumerate(vms[:2]):
        start = began + number * apart_s
        steps = [("drain_started", "forced", start), ("recovered", "serving", start + 200)]
        vm.sync([vm.entry(step, why, time=at, event_id=vm.name) for step, why, at in steps])
    world.sweep()
    assert receiver.told() == told


def test_a_limit_that_will_break_wakes_someone_first(receiver):
    world = Alerting(NEVER + ERRORS, HOOK=receiver.url)
    for vm in world.scale_set(6)[:4]:
        announce(world, "Reboot", vm)
    world.wait(30)
    assert receiver.told() == [("open", "queue_too_long")]


def test_a_forced_drain_that_hangs_wakes_someone_before_azure_strikes(receiver):
    world = Alerting(NEVER + ERRORS, HOOK=receiver.url)
    vm, _ = world.scale_set(2)
    event = world.event("Reboot", vm, due_in=120)
    vm.report(event, Phase.DRAINING, drain=Drain.RUNNING, forced=True)
    world.wait(50)
    assert receiver.told() == []
    world.wait(20)
    assert receiver.told() == [("open", "drain_slow")]
    assert receiver.bodies[0]["alerts"][0]["seconds_left"] > 45


def test_a_drain_that_began_late_and_hangs_alerts_before_azure_strikes(receiver):
    world = Alerting(ERRORS, HOOK=receiver.url)
    vm, _ = world.scale_set(2)
    event = announce(world, "Reboot", vm, due_in=125)
    vm.report(event, Phase.DRAINING, drain=Drain.RUNNING, admission=vm.report(event).admission)
    world.wait(70)
    assert receiver.told() == [("open", "drain_slow")]
    assert receiver.bodies[0]["alerts"][0]["seconds_left"] > 45


def test_a_drain_is_not_slow_if_the_groups_drains_usually_take_as_long():
    world = Alerting("")
    first, second, _ = world.scale_set(3)
    for vm in (first, second):
        drain(vm, announce(world, "Reboot", vm, due_in=7200), takes_s=300)
        vm.recover()
    opened = world.history(step="alert_opened", reason="drain_slow")
    assert ["web_0" in each.message for each in opened] == [True]


def test_a_healthy_groups_waves_rolls_and_drains_open_no_alert():
    world = Alerting("")
    rolling = Rolling(world, 3)
    for vm in rolling.vms:
        reboot(vm)
    rolling.start()
    assert rolling.finish().state == "done"
    rolling.drain(rolling.vms[0])
    rolling.step(10)
    assert rolling.out == ["web_0"]
    rolling.undrain(rolling.vms[0])
    rolling.until(lambda: not rolling.out)
    assert world.history(step="alert_opened") == ()


def test_pagerduty_gets_the_facts_in_its_own_fields(receiver):
    world = Alerting(route("pagerduty"), HOOK=f"{receiver.url}#{KEY}")
    vm, _ = world.scale_set(2, subscription_id=SUBSCRIPTION)
    event = fail_twice(world, vm)
    world.sweep()
    [body] = receiver.bodies
    payload, details = body["payload"], body["payload"]["custom_details"]
    assert SUBSCRIPTION in body["client"]
    assert [payload[key] for key in ("group", "component", "class", "severity")] == [
        "prod/web",
        "web_0",
        "drain_failed",
        "error",
    ]
    assert payload["summary"].endswith(f"the drain 2 times. Time left: {details['Time left']}.")
    assert details["Time left"].startswith("14m")
    assert (details["Subscription"], details["Event"]) == (SUBSCRIPTION, f"Reboot {event.key}")
    assert details["Step 1 command"] == f"forewarn explain {event.key}"


@pytest.mark.parametrize("kind", ["slack", "teams", "json", "pagerduty"])
@pytest.mark.parametrize("opted_in", [False, True])
def test_a_hooks_output_goes_only_to_a_route_that_asks_for_it(receiver, kind, opted_in):
    # Another route to the same receiver has opted in, but only for other groups.
    policy = route(kind, keys=f"hook_output = {str(opted_in).lower()}")
    policy += route(kind, match="test/*", keys="hook_output = true")
    world = Alerting(policy, HOOK=receiver.url + f"#{KEY}" * (kind == "pagerduty"))
    failing, sick, _ = world.scale_set(3, subscription_id=SUBSCRIPTION)
    event = fail_twice(world, failing)
    sick.failing_check = f"The health hook exited 1: {SECRET}"
    sick.sync(phase=Phase.RECOVERING)
    world.wait(960)
    sent = [json.dumps(body) for body in receiver.bodies]
    for text in ("drain.failed", "recovery.stuck"):
        page = next(each for each in sent if text in each.replace(" ", ".").replace("_", "."))
        assert (SECRET in page, SUBSCRIPTION in page) == (opted_in, True)
    assert f"forewarn explain {event.key}" in sent[0]
    assert (SECRET in "".join(sent)) == opted_in
    assert not any(SECRET in each.message for each in world.history(actor="control-plane"))


def test_a_page_that_is_delayed_gives_the_time_that_is_left_when_it_leaves(receiver):
    world = Alerting(route("json"), HOOK=receiver.url)
    receiver.status = 500
    event = fail_twice(world, world.scale_set(2)[0])
    world.wait(120)
    receiver.status = 202
    world.wait(120)
    assert event.not_before - world.now <= receiver.bodies[0]["alerts"][0]["seconds_left"] < 780


@pytest.mark.parametrize(
    ("tag", "is_used"),
    [
        ("orders db (eu)", True),
        ("zürich/db", True),
        *((tag, False) for tag in ("*", "--force", "a'b", "$(reboot)", "a;b", "a`b`", "a%b%")),
        *((tag, False) for tag in ("a\N{RIGHT SINGLE QUOTATION MARK}b", "db[12]", "a&b", "a!b")),
    ],
)
def test_a_command_holds_a_name_only_if_it_is_safe_to_paste(tag, is_used):
    world = Alerting("")
    dead, alive = (world.vm(name, group_tag=tag) for name in ("db-1", "db-2"))
    dead.sync()
    alive.sync()
    dead.alive = False
    world.wait(400)
    words = shlex.split(world.alerts()["member_silent"].remedy.steps[1].command)
    assert words[1:] == (["forget", "db-1", "--group", tag] if is_used else ["status"])


def chat_lines(body):
    if "blocks" in body:
        texts = [block["text"]["text"] for block in body["blocks"]]
    else:
        texts = [each["inlines"][0]["text"] for each in body["attachments"][0]["content"]["body"]]
    return "\n".join(texts).splitlines()


@pytest.mark.parametrize("kind", ["slack", "teams"])
@pytest.mark.parametrize("end", ["\n", "\r", "\N{LINE SEPARATOR}"])
def test_in_chat_a_reason_cannot_pass_for_a_command(receiver, kind, end):
    world = Alerting(route(kind), HOOK=receiver.url)
    vms = world.scale_set(3)
    reason = f"Sale{end}forewarn release '*'{end}."
    place_hold(world.plane, "prod/*", 86400, reason, "ops", strict=True)
    for vm in vms[:2]:
        announce(world, "Reboot", vm, due_in=7200)
    world.sweep()
    commands = [line for line in chat_lines(receiver.bodies[0]) if line.startswith("forewarn")]
    assert commands == ["forewarn release 'prod/*'"]


@pytest.mark.parametrize("most_chars", range(100, 200, 25))
def test_a_long_slack_page_is_never_parted_inside_a_command(receiver, monkeypatch, most_chars):
    monkeypatch.setattr(formats, "SLACK_TEXT_CHARS", most_chars)
    world = Alerting(route("slack"), HOOK=receiver.url)
    event = fail_twice(world, world.scale_set(2)[0])
    world.sweep()
    [body] = receiver.bodies
    assert max(len(block["text"]["text"]) for block in body["blocks"]) <= most_chars
    commands = [line for line in chat_lines(body) if line.startswith("forewarn")]
    assert commands == [f"forewarn explain {event.key}", f"forewarn approve {event.key} --force"]
