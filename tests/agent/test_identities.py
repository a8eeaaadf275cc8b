"""An event that changes its id, and a VM that cannot yet be sure of its own."""

from dataclasses import replace

import pytest

from forewarn_agent.lifecycle import Identified, PollFailed, ShuttingDown
from forewarn_sim.azure.imds import Route
from tests.rigs.lifecycle import Story, event, started
from tests.rigs.processes.waiting import eventually

REBOOT = event()


def anew(listed, id):
    return replace(started(listed), id=id)


@pytest.mark.parametrize("kind", ["Reboot", "Redeploy", "Freeze", "Terminate"])
@pytest.mark.parametrize("interruption", [Story.heartbeat, Story.restart])
def test_an_event_that_starts_under_a_new_id_is_the_same_event(kind, interruption):
    vm, scheduled = Story(), event(kind)
    vm.drain_for(scheduled)
    vm.approve(scheduled)
    for id in ("E2", "E3"):
        vm.poll(anew(scheduled, id))
        interruption(vm)
    assert (len(vm.ran), vm.reasons("started"), vm.reasons("gone")) == (1, ["hit_drained"], [])
    vm.poll()
    assert ({each.event_id for each in vm.history}, vm.reasons("gone")) == ({"E1"}, ["finished"])


def test_after_failed_polls_it_may_be_another_event_so_it_keeps_its_own_id():
    vm = Story()
    vm.poll(REBOOT)
    vm.tell(PollFailed("IMDS answered 500"))
    vm.poll(anew(REBOOT, "E2"))
    assert [each.event.id for each in vm.picture.events] == ["E2"]


def test_one_that_is_first_seen_started_after_its_boot_is_the_same_event():
    vm = Story()
    vm.drain_for(REBOOT)
    vm.boot(anew(REBOOT, "E2"))
    assert (len(vm.ran), vm.reasons("started")) == (1, ["hit_drained"])


@pytest.mark.parametrize(
    "feed",
    [
        (REBOOT, anew(REBOOT, "E2")),
        (anew(event("Redeploy"), "E2"),),
        (anew(replace(REBOOT, source="User"), "E2"),),
    ],
)
def test_another_event_is_not_taken_for_it(feed):
    vm = Story()
    vm.drain_for(REBOOT)
    vm.poll(*feed)
    assert [each.event_id for each in vm.runs("drain")] == ["E1", "E2"]


@pytest.mark.parametrize("feed", [(started(REBOOT),), (anew(REBOOT, "E2"),), ()])
@pytest.mark.parametrize("loss", ["reimage", "rollback"])
def test_an_event_that_struck_is_not_drained_for_again_on_an_older_disk(loss, feed):
    vm = Story()
    vm.poll(REBOOT)
    snapshot = vm.disk if loss == "rollback" else None
    vm.drain_for(REBOOT)
    vm.disk = snapshot
    vm.boot(*feed)
    vm.wait(1000)
    vm.poll()
    assert [each.hook for each in vm.ran] == ["drain", "recover"]


def test_the_saved_identity_drains_but_does_not_speak_or_recover_until_it_is_confirmed():
    vm = Story()
    vm.drain_for(REBOOT)
    calls = len(vm.requests)
    vm.boot(is_unconfirmed=True)
    vm.wait(60)
    assert vm.busy == []
    vm.poll(event("Preempt", "P"))
    vm.finish("drain")
    assert len(vm.requests) == calls
    vm.tell(Identified(vm.vm))
    assert vm.picture.events[0].drain == "done"


def test_a_copied_disk_says_nothing_in_the_old_name_and_undoes_what_it_drained():
    vm = Story()
    calls = len(vm.requests)
    vm.boot(event("Preempt"), is_unconfirmed=True)
    vm.tell(Identified(replace(vm.vm, vm_id="another", name="web_9")))
    vm.poll(*vm.feed.events)
    vm.finish("drain")
    vm.finish("recover")
    vm.tell(ShuttingDown())
    assert {each.picture.vm.name for each in vm.requests[calls:]} == {"web_9"}
    assert (vm.phase, vm.steps) == ("serving", [])


def test_a_preempt_is_drained_for_while_the_instance_document_answers_410_after_a_boot(rig):
    ran = rig.directory / "ran"
    rig.configure(hooks={"drain": ["touch", str(ran)]})
    rig.start_and_join()
    rig.stop()
    (rig.directory / "boot_id").write_text("second")
    rig.endpoint.fail(Route.COMPUTE, status=410)
    rig.schedule("Preempt")
    rig.start()
    eventually(ran.exists, "the drain runs")
    assert rig.journal == {}
    rig.endpoint.heal()
    rig.wait_for("drained")
