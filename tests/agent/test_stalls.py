"""A disk or a log reader that has stopped answering holds up neither the polls nor a drain."""

import fcntl
import os
import sys

import pytest

from tests.rigs.processes.waiting import eventually

AGENT_ON_A_DISK_THAT_STALLS = """
import os, sys, time
from forewarn_agent.commands import cli
from forewarn_agent.daemon import executor
executor.SAVE_WAIT_S = float(sys.argv[2])
def fsync(descriptor):
    while os.path.exists(sys.argv[1]):
        time.sleep(0.01)
os.fsync = fsync
sys.exit(cli.main(sys.argv[sys.argv.index("run"):]))
"""


def start_and_stall(rig, save_wait_s):
    stall, drained = rig.directory / "stall", rig.directory / "ran"
    rig.configure(hooks={"drain": ["touch", str(drained)]})
    rig.start(sys.executable, "-c", AGENT_ON_A_DISK_THAT_STALLS, str(stall), str(save_wait_s))
    eventually(lambda: rig.pictures and rig.pictures[-1].feed_ok, "the agent reports")
    stall.touch()
    return stall, drained


def test_a_step_waits_for_its_save_and_the_polls_do_not(rig):
    stall, drained = start_and_stall(rig, save_wait_s=3600)
    event = rig.schedule("Reboot", notice_s=60)
    rig.wait_for_polls(10)
    assert (drained.exists(), rig.journal) == (False, {})
    stall.unlink()
    eventually(drained.exists, "the drain runs")
    assert event.id in (rig.state_dir / "state.json").read_text()


@pytest.mark.parametrize(("kind", "save_wait_s"), [("Preempt", 3600), ("Reboot", 0.1)])
def test_a_stalled_disk_stops_neither_a_drain_nor_the_agents_exit(rig, kind, save_wait_s):
    _, drained = start_and_stall(rig, save_wait_s)
    rig.schedule(kind, notice_s=60)
    eventually(drained.exists, "the drain runs")
    assert rig.stop() == 0


@pytest.mark.parametrize("reader", ["stuck", "gone"])
def test_a_log_that_nobody_reads_stops_neither_a_drain_nor_the_agents_exit(rig, reader):
    read_end, write_end = os.pipe()
    os.write(write_end, b" " * fcntl.fcntl(write_end, fcntl.F_GETPIPE_SZ))
    if reader == "gone":
        os.close(read_end)
    else:
        rig.callback(os.close, read_end)
    rig.schedule("Reboot")
    rig.start("sh", "-c", 'exec "$@" >&0 </dev/null', "sh", stdin=write_end)
    os.close(write_end)
    rig.wait_for("approval_sent")
    assert rig.stop() == 0
