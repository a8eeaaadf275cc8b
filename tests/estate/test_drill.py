"""When a drill will not start, and how it judges what Azure and the agent did."""

from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from forewarn_cli.app import app
from forewarn_cli.estate import drilling
from forewarn_cli.estate.arm import Arm
from forewarn_cli.estate.drill_steps import Seen, outcomes
from forewarn_contract.arm.client import POLL_INTERVAL_S
from forewarn_contract.records import Record
from tests.rigs.http.fake_azure.arm_calls import ArmError
from tests.rigs.http.fake_azure.arm_limits import COMPUTE_LIMITS

DEADLINE = 900
APPROVED = "seen admitted drain_started drained approved"
WHOLE = f"{APPROVED} approval_sent started:hit_drained gone recovered"


def seen(story, **facts):
    """A word for each record, a second apart: `step`, `step:reason` or `step:reason:time`."""
    records = []
    for number, word in enumerate(story.split()):
        step, reason, time = [*word.split(":"), "", ""][:3]
        about = {"event_id": "e", "event_type": "Reboot", "not_before": DEADLINE}
        fields = {"step": step, "reason": reason, "message": f"{step}.", "actor": ""}
        records.append(Record(time=int(time or number), policy_version=0, **about, **fields))
    return Seen(**{"now": 200, "records": records, **facts})


@pytest.mark.parametrize(
    "story", [WHOLE, f"{APPROVED} gone:hit_drained recovered"], ids=["all seen", "cut off"]
)
def test_a_whole_event_passes_once_the_vm_is_restarted_and_available(story):
    def passed(**facts):
        return sum(each.at is not None for each in outcomes(seen(story, **facts)))

    assert passed(available=True) == 4
    assert passed(restarted_at=7) == 5
    assert passed(restarted_at=7, available=True) == 6


@pytest.mark.parametrize(
    ("story", "facts", "step", "why"),
    [
        ("", {"restarted_at": 10}, "notice", "saw no event"),
        ("seen:started", {}, "notice", "already started"),
        ("seen waiting drain_started:forced admitted", {}, "slot", "no slot. waiting."),
        ("seen waiting started", {}, "slot", "before this step had passed"),
        ("seen admitted gone", {}, "drain", "cancelled"),
        ("seen admitted drain_failed drained", {}, "drain", "drain_failed."),
        (
            f"{APPROVED} started:hit_drained:{DEADLINE}",
            {},
            "approval",
            "before this step had passed",
        ),
        (f"{APPROVED} approval_sent", {"restart_failure": "No room"}, "boot", "No room"),
        (f"{APPROVED} approval_sent started:hit_undrained", {}, "boot", "started."),
        (WHOLE.replace("gone", "recover_failed"), {"restarted_at": 7}, "recovery", "recover_f"),
    ],
)
def test_the_step_that_failed_is_named_with_its_cause(story, facts, step, why):
    *passed, failed = outcomes(seen(story, **facts))
    assert all(each.at is not None for each in passed)
    assert (failed.step, failed.at) == (step, None)
    assert why in failed.message


def test_a_step_that_is_only_slow_fails_when_time_runs_out():
    waiting = seen("seen", waiting_for="It needs consent.")
    assert [each.step for each in outcomes(waiting)] == ["notice"]
    assert outcomes(waiting, out_of_time=True)[-1].message.endswith("a slot. It needs consent.")


def test_no_restart_is_asked_for_that_the_group_could_not_take(estate):
    def refusal(*words, code=1):
        return estate.cli.error("drill", "prod/web", "--yes", *words, code=code)

    scale_set, vms = estate.scale_set()
    assert "Run `forewarn enroll` first" in refusal()
    assert "has no VM web_9" in refusal("--vm", "web_9", code=2)
    estate.start_agent(vms[0])
    assert "No agent reports from web_1 and web_2" in refusal()
    for vm in vms:
        estate.start_agent(vm)
    first, second, _ = estate.agents.values()

    scale_set.auto_approve_reboot = True
    assert "approve your restarts at once" in refusal()
    scale_set.auto_approve_reboot = False
    first.configure(observe=True)
    assert "only observes" in refusal()
    first.configure(observe=False)
    first.configure(hooks=("notify",))
    assert "nothing would drain" in refusal()
    first.configure(hooks=("drain", "recover"))
    vms[2].power = "stopped"
    assert "already has web_2 out" in refusal()
    vms[2].power = "running"
    second.sync(healthy=False)
    assert "already has web_1 out" in refusal()
    second.sync(healthy=True)
    estate.world.apply("[defaults]\nmin_available = 3")
    assert "lets no VM of prod/web be out" in refusal()
    estate.world.apply("")
    asked = CliRunner().invoke(app, ["drill", "web", "--url", estate.control.url], input="n\n")
    assert "Restart web_0? Meanwhile 2 of the 3 VMs" in asked.output
    estate.cli("hold", "prod/web", "--for", "1h", "--reason", "sale")
    assert "is held" in refusal()
    assert estate.writes == []


def reporting(estate):
    _, vms = estate.scale_set()
    for vm in vms:
        estate.start_agent(vm)
    return vms


def test_a_roll_that_is_between_turns_could_take_the_slot(estate):
    reporting(estate)
    for agent in estate.agents.values():
        agent.configure(tasks=("patch",))
    estate.cli("roll", "start", "prod/web", "--task", "patch", "--reason", "x", "--detach")
    assert "has a roll" in estate.cli.error("drill", "web", "--yes")
    assert estate.writes == []


@pytest.mark.parametrize("alive", [True, False])
def test_a_peer_that_the_group_cannot_spare_must_call_first(estate, alive):
    vms = reporting(estate)
    estate.world.now += 30
    estate.agents[vms[2]].alive = alive
    said = estate.cli("drill", "web", "--yes", "--wait", "2s", code=1).stderr
    assert ("no recent call from web_2" in said) != alive
    assert estate.writes == ["restart"] * alive


def test_azure_is_read_again_after_the_question(estate, monkeypatch):
    vms = reporting(estate)
    monkeypatch.setattr(drilling, "ask", lambda question: setattr(vms[1], "power", "stopped"))
    assert "already has web_1 out" in estate.cli.error("drill", "web")
    assert estate.writes == []


def test_the_leader_is_not_the_one_restarted_by_default(estate):
    vms = reporting(estate)
    estate.agents[vms[0]].sync(leader=True)
    assert estate.cli.json("drill", "web", "--yes", "--wait", "0s", code=1)["vm"] == "web_1"


@pytest.mark.parametrize(
    ("status", "outcome"), [(403, "Nothing was restarted"), (503, "may restart all the same")]
)
def test_the_restart_is_sent_only_once(estate, status, outcome):
    def fail(operation, request):
        if operation == "restart":
            raise ArmError(status, "Failed", "No.")

    estate.start_agent(estate.arm.add_vm("prod", "web"))
    estate.arm.before = fail
    assert outcome in estate.cli.error("drill", "web", "--yes")
    assert estate.writes == ["restart"]


def test_json_reports_a_restart_that_gave_no_notice(estate):
    estate.start_agent(estate.arm.add_vm("prod", "web"))
    report = estate.cli.json("drill", "web", "--yes", "--wait", "0s", code=1)
    assert (report["ok"], [each["step"] for each in report["steps"]]) == (False, ["notice"])
    assert (report["azure"]["event"], report["azure"]["after_s"]["seen"]) == (None, None)


def test_compute_is_polled_no_faster_than_it_refills(estate, monkeypatch):
    now = [0.0]
    clock = SimpleNamespace(monotonic=lambda: now[0], sleep=lambda s: now.append(now.pop() + s))
    monkeypatch.setattr(drilling, "time", clock)
    monkeypatch.setattr(drilling, "LOOK_EVERY_S", 2)
    monkeypatch.setattr(drilling, "POLL_INTERVAL_S", POLL_INTERVAL_S)
    polls = []
    monkeypatch.setattr(Arm, "has_finished", lambda *_: polls.append(now[0]))
    estate.start_agent(estate.arm.add_vm("prod", "web"))
    estate.cli("drill", "web", "--yes", "--wait", "1m", code=1)
    assert 1 < len(polls) <= COMPUTE_LIMITS["poll_job"][0].refill
