from datetime import UTC, datetime, timedelta

import pytest
import requests

from forewarn_control.services.holds import place_hold
from tests.rigs.http.cli import flat
from tests.rigs.plane.stories import announce


def test_a_hold_keeps_an_event_back_until_it_is_released(cli, world):
    vm = world.scale_set(5)[0]
    text = cli.out("hold", "PROD/*", "--for", "1h30m", "--reason", "Sale")
    assert "(in 1h 30m)" in text
    assert "It covers 1 group: prod/web." in text
    event = announce(world, "Reboot", vm, due_in=86400)
    assert vm.report(event).reason == "held"
    assert cli.out("release", "prod/*").startswith("Lifted the hold on prod/*, placed by ")
    world.wait(30)
    assert vm.report(event).admission == 1
    assert [r.step for r in world.history(reason="by_operator")] == ["held", "released"]


def test_a_hold_says_what_it_cannot_stop(cli, world):
    world.apply('[defaults]\napproval = "never"')
    vms = world.scale_set(10)
    distant = announce(world, "Reboot", vms[0], due_in=86400)
    due = announce(world, "Reboot", vms[1], due_in=900)
    asked_for = announce(world, "Reboot", vms[2], due_in=86400, source="User")
    text = cli.out("hold", "prod/web", "--for", "2h", "--reason", "Release")
    general, _, listed = text.partition("2 open events will go ahead despite the hold")
    assert "A hold does not stop these events An event that becomes due." in flat(general)
    assert [each.key in listed for each in (distant, due, asked_for)] == [False, True, True]


@pytest.mark.parametrize("strict", [False, True])
def test_a_hold_says_whether_it_gives_way_and_for_which_events(cli, world, strict):
    world.apply("[defaults]\nmin_available = 2")
    vms = world.scale_set(3)
    # The events fall due just after it ends, too late for three turns.
    words = ["hold", "prod/web", "--for", "23h57m", "--reason", "Sale", *["--strict"] * strict]
    cli(*words)
    for vm in vms:
        announce(world, "Reboot", vm, due_in=86400)
    text = flat(cli.out(*words))
    assert ("hold is strict" in text, "the hold gives way" in text) == (strict, not strict)
    assert ("held, gives way in 23h" in text) != strict
    assert ("prod/web (strict)" in cli.out("status")) == strict
    assert [hold["strict"] for hold in cli.json("status")["holds"]] == [strict]


@pytest.mark.parametrize("output", [(), ("--json",)])
def test_a_hold_that_matches_nothing_stops_a_pipeline(cli, world, output):
    world.scale_set(2)
    error = cli.error("hold", "web", "--for", "2h", "--reason", "Release", *output)
    assert "No group matches web, so nothing is held. A group is named" in error
    assert cli.out("release", "web").startswith("Lifted the hold on web")


@pytest.mark.parametrize(
    ("words", "verb", "unasked"),
    [
        (["hold", "prod/web", "--for", "1h", "--reason", "Mine"], "replaces", "This replaces"),
        (["release", "*"], "lifts", "Lifted"),
    ],
)
def test_anothers_hold_is_named_first_and_a_person_is_asked(
    cli, world, monkeypatch, words, verb, unasked
):
    world.scale_set(1)
    place_hold(world.plane, "prod/web", 3 * 86400, "Sale", "colleague")
    with monkeypatch.context() as terminal:
        terminal.setattr("forewarn_cli.client.holds._can_ask", lambda: True)
        asked = cli(*words, code=1).stderr
    named = "the hold on prod/web, placed by colleague until "
    assert f"This {verb} {named}" in asked and "Nothing was changed" in asked
    assert [hold.actor for hold in world.status().holds] == ["colleague"]
    done = cli(*words)
    said = done.stderr + done.stdout
    assert f"{unasked} {named}" in said and said.count(named) == 1
    assert "colleague" not in [hold.actor for hold in world.status().holds]


def test_a_narrow_glob_does_not_lift_a_wider_one(cli, world):
    for match in ("shop/*", "shop/?"):
        place_hold(world.plane, match, 3600, "Sale", "colleague")
    assert "Still on: the hold on shop/*" in cli.out("release", "shop/?")
    assert [hold.match for hold in world.status().holds] == ["shop/*"]


def test_release_tells_of_a_wider_hold_that_stays(cli, world):
    world.scale_set(2)
    for match in ("prod/web", "*"):
        cli("hold", match, "--for", "1h", "--reason", "Incident")
    assert "Still on: the hold on *" in cli.out("release", "prod/web")
    assert "covered by the hold on *" in cli.error("release", "prod/web")
    assert [hold["match"] for hold in cli.json("release", "*")] == ["*"]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["hold", "g", "--for", "2", "--reason", "r"], "write it like 90s, 30m, 2h or 7d"),
        (["hold", "g", "--for", "0m", "--reason", "r"], "--for must be more than zero"),
        (["hold", "g", "--for", "91d", "--reason", "r"], "use a blackout"),
        (["hold", "g", "--for", "1h", "--reason", " "], "--reason is empty"),
        (["hold", "g", "--for", "1h", "--reason", "r" * 501], "500"),
        (["hold", "g", "--for", "1h"], "--reason"),
        (["hold", "", "--for", "1h", "--reason", "r"], "group"),
        (["hold", "g", "--reason", "r"], "either --for or --until"),
        (["hold", "g", "--for", "1h", "--until", "2027-03", "--reason", "r"], "either --for"),
        (["hold", "g", "--for", "13w", "--reason", "r"], "use a blackout"),
        (["hold", "g", "--until", "2099-01-01", "--reason", "r"], "use a blackout"),
        (["hold", "g", "--until", "2020-01-01", "--reason", "r"], "must end in the next 90 days"),
        (["hold", "g", "--until", "2h", "--reason", "r"], "is not a time"),
        (["forget", "db", "--force", "--reason", "r" * 501], "500"),
        (["approve"], "Name either an event"),
        (["approve", " ", "--force"], "event"),
        (["approve", "E", "--vm", "db", "--force"], "Name either an event"),
        (["approve", "E", "--group", "g"], "only with --vm"),
        (["approve", "--vm", "db"], "Add --force"),
    ],
)
def test_bad_input_changes_nothing(cli, world, words, named):
    db = world.vm("db")
    db.sync()
    announce(world, "Reboot", db)
    before = world.history()
    assert named in cli.error(*words, code=2)
    assert world.history() == before


def test_consent_admits_an_event_which_must_still_drain(cli, world):
    db = world.vm("db")
    db.sync()
    event = announce(world, "Reboot", db)
    assert f"{event.key} in prod/db: Consent is recorded for the Reboot of db." in cli.out(
        "approve", event.key[:8]
    )
    assert db.report(event).admission == 1
    assert world.history(step="approved") == ()


def test_force_approves_with_no_drain(cli, world):
    event = announce(world, "Reboot", *world.scale_set(2))
    assert cli.json("approve", event.key, "--force")["event_id"] == event.key
    assert {r.reason for r in world.history(step="approved")} == {"forced_by_operator"}


def test_an_event_that_cannot_be_approved_fails_with_why(cli, world):
    event = announce(world, "Preempt", world.scale_set(2)[0])
    assert "is never approved" in cli.error("approve", event.key)
    assert "`forewarn status` lists them" in cli.error("approve", "nope")


def test_a_neighbour_is_asked_to_approve_for_a_hung_vm(cli, world):
    neighbour = world.scale_set(2)[0]
    assert "Another VM of the same set approves for web_1" in cli.out(
        "approve", "--vm", "WEB_1", "--force"
    )
    assert [relay.vm_name for relay in neighbour.sync().relays] == ["web_1"]


def test_forget_drops_only_the_vm_that_is_meant(cli, world):
    for tag in ("east", "west"):
        world.vm("db", vm_id=tag, group_tag=tag).sync()
    assert "Several VMs are called db" in cli.error("forget", "db", code=2)
    assert "add --force" in cli.error("forget", "db", "--group", "West")
    assert len(world.status().groups) == 2
    assert "db has left west" in cli.out("forget", "db", "--group", "West", "--force")
    assert [group.name for group in world.status().groups] == ["east"]
    assert "No VM is called nope" in cli.error("forget", "nope")


def test_a_hold_lasts_for_weeks_or_until_a_time(cli, world):
    world.scale_set(2)
    day = (datetime.now(UTC) + timedelta(days=3)).replace(hour=0, minute=0, second=0, microsecond=0)
    for words, ends_at in [
        (["--for", "2W"], world.now + 14 * 86400),
        (["--until", f"{day:%Y-%m-%d}"], day.timestamp() + 86400),
        (["--until", f"{day:%Y-%m-%d} 08:00+02:00"], day.timestamp() + 6 * 3600),
    ]:
        cli.out("hold", "prod/web", *words, "--reason", "Sale")
        assert world.status().holds[0].until == pytest.approx(ends_at, abs=0.01)


def test_history_says_why_a_person_stepped_in(cli, world):
    vms = world.scale_set(5)
    cli.out("hold", "prod/web", "--for", "1h", "--reason", "Sale")
    event = announce(world, "Reboot", vms[0], due_in=86400)
    for step, words in [
        ("consented", ["approve", event.key]),
        ("approved", ["approve", event.key, "--force"]),
        ("consented", ["approve", "--vm", "web_1", "--force"]),
        ("released", ["release", "prod/web"]),
        ("left", ["forget", "web_2", "--force"]),
    ]:
        world.now += 1
        cli.out(*words, "--reason", f" CHG {words} ")
        assert world.history(step=step)[-1].message.endswith(f": CHG {words}")


def test_forcing_is_refused_where_no_agent_would_tell_azure(cli, world):
    watcher, acting = world.scale_set(2)
    watcher.configure(observe=True)
    alone = announce(world, "Reboot", watcher)
    for words in ([alone.key], ["--vm", "web_0"]):
        assert "only observes on web_0" in cli.error("approve", *words, "--force")
    assert world.history(step="approved,admitted,consented") == ()

    shared = announce(world, "Redeploy", watcher, acting)
    cli.out("approve", shared.key, "--force")
    assert acting.report(shared).approval.forced


def test_an_approval_of_other_terms_than_the_events_is_refused(served, cli, world):
    event = announce(world, "Redeploy", *world.scale_set(2))

    def approve(kind, *vms):
        body = {"event": event.key, "force": True, "terms": {"type": kind, "vms": vms}}
        return requests.post(f"{served[1]}/api/v1/approve", json=body, timeout=30)

    for refused in (approve("Reboot", "web_0", "web_1"), approve("Redeploy", "web_0")):
        assert (refused.status_code, refused.json()["reason"]) == (409, "event_changed")
    assert world.history(step="approved") == ()
    assert approve("Redeploy", "WEB_1", "web_0").ok
