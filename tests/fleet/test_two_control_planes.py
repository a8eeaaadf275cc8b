from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.rigs.processes.site import calls, control_plane
from tests.rigs.processes.waiting import eventually

ROUNDS = 6


def test_two_control_planes_on_one_table_never_both_give_the_last_slot(
    tmp_path, azurite, open_site
):
    with (
        closing(control_plane(tmp_path / "left", storage=azurite)) as left,
        closing(control_plane(tmp_path / "right", storage=azurite)) as right,
    ):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda control: control.start(), (left, right)))
        site = open_site(left)
        for control in (left, right, left, right):
            site.build(control_url=control.url).boot()
        for _ in range(ROUNDS):
            site.wait_until_all_available()
            race_for_one_slot(site, (left, right))


def race_for_one_slot(site, controls):
    # The reports pile up at the paused control planes, which then wake and decide together.
    for control in controls:
        control.process.pause()
    events = {vm: site.schedule("Reboot", vm, ignores_approval=True) for vm in site.machines}
    site.settle(*site.machines)
    for control in controls:
        control.process.resume()

    def decided():
        records = [r for r in site.history() if r.event_id in {e.id for e in events.values()}]
        answered = {r.vm for r in records if r.step in ("approval_sent", "waiting")}
        sent = any(r.step == "approval_sent" for r in records)
        return sent and len(answered) == len(events) and records

    admitted = [r.vm for r in eventually(decided, "every event is decided") if r.step == "admitted"]
    drained = [vm.name for vm, event in events.items() if calls(vm, "drain", event=event)]
    approved = [vm.name for vm, event in events.items() if site.approvals(event)]
    assert len(admitted) == 1
    assert admitted == drained == approved
    for event in events.values():
        site.cancel(event)
    for vm, event in events.items():
        site.wait_for("gone", vm, event)
