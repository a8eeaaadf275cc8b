import os
import pwd
import sys

import psutil
import pytest

from forewarn_agent.adapters.hooks import Hooks
from forewarn_agent.lifecycle import RunHook
from tests.rigs.processes.agent import script
from tests.rigs.processes.waiting import eventually, is_dead

EVENT = {"FOREWARN_EVENT_TYPE": "Reboot", "FOREWARN_EVENT_ID": "$(echo x) 'y'"}


def run(command, timeout_s=60):
    command = command if isinstance(command, list) else str(command)
    return Hooks({"drain": command}).run(RunHook(1, "drain", timeout_s, EVENT))


def processes_in(file, count):
    def read():
        pids = file.read_text().split() if file.exists() else []
        return len(pids) == count and [psutil.Process(int(pid)) for pid in pids]

    return eventually(read, "the hook has started its children")


def test_a_path_gets_the_event_type_and_a_list_runs_as_written(tmp_path):
    hook = script(tmp_path / "my hook", 'printf "[%s]" "$@" "$FOREWARN_EVENT_ID"; exit 3')
    assert run(hook).output == "[Reboot][$(echo x) 'y']"
    result = run(["sh", str(hook), "a b", "$HOME"])
    assert (result.ok, result.problem) == (False, "exited with status 3")
    assert result.output.startswith("[a b][$HOME][")


def test_a_hook_cannot_speak_to_systemd_and_reads_no_input(monkeypatch):
    for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "LISTEN_FDS", "APP_SETTING"):
        monkeypatch.setenv(name, "1")
    output = run(["sh", "-c", "cat; env | grep -E '^(NOTIFY|WATCHDOG|LISTEN|APP)_'; exit 1"]).output
    assert output == "APP_SETTING=1\n"


def test_only_the_tail_of_a_flood_is_kept():
    output = run(["sh", "-c", r"yes | head -c 5000000; printf '\377end' >&2; exit 1"]).output
    assert (len(output), output[-4:]) == (4096, "\ufffdend")


def test_a_timeout_kills_children_even_in_other_sessions_or_deaf_to_sigterm(tmp_path):
    pids = tmp_path / "pids"
    hook = script(
        tmp_path / "hang",
        f"""
        setsid sleep 600 & echo $! >>{pids}
        (timeout 600 sleep 600 & echo $! >>{pids})
        (trap '' TERM; exec sleep 600) & echo $! >>{pids}
        echo stuck; wait
        """,
    )
    results = []

    def times_out_with_its_children_started():
        pids.write_text("")
        results.append(run(hook, timeout_s=0.3 * 2 ** len(results)))
        return results[-1].output.startswith("stuck")

    eventually(times_out_with_its_children_started, "the hook gets as far as hanging")
    assert (results[-1].ok, results[-1].timed_out) == (False, True)
    for pid in map(int, pids.read_text().split()):
        eventually(
            lambda pid=pid: not psutil.pid_exists(pid) or is_dead(psutil.Process(pid)), "it is dead"
        )


def test_a_missing_hook_fails(tmp_path):
    assert run(tmp_path / "gone").problem.endswith("gone does not exist")


@pytest.mark.parametrize("hook", ["drain", "health"])
@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        (b"#!/bin/sh\n", 0o644, "not executable"),
        (b"#!/bin/sh\r\nexit 0\r\n", 0o755, "Windows line endings"),
        (b"\xef\xbb\xbf#!/bin/bash\nexit 0\n", 0o755, "byte order mark"),
        (b"exit 0\n", 0o755, "no #! line"),
    ],
)
def test_a_hook_that_was_saved_wrongly_fails_with_the_cause(tmp_path, hook, content, mode, cause):
    (tmp_path / "hook").write_bytes(content)
    (tmp_path / "hook").chmod(mode)
    result = Hooks({hook: str(tmp_path / "hook")}).run(RunHook(1, hook, 60))
    assert (result.ok, cause in result.problem) == (False, True)


@pytest.mark.parametrize("interpreter", [[], ["sh", "-e"], ["sh", "-c"], ["sh", "-o", "errexit"]])
def test_a_hook_that_others_can_write_is_not_run(tmp_path, interpreter):
    hook = script(tmp_path / "open", f"touch {tmp_path}/ran")
    hook.chmod(0o777)
    result = run([*interpreter, str(hook)])
    assert "chmod go-w" in result.problem
    assert not (tmp_path / "ran").exists()


def test_a_file_that_a_hook_only_reads_may_belong_to_the_application(tmp_path):
    script(tmp_path / "data", "").chmod(0o666)
    assert run(["sh", "-c", 'test -e "$0"', str(tmp_path / "data")]).ok


def test_a_hook_that_waits_for_all_its_children_does_not_wait_for_the_agent():
    code = "import os\ntry: os.wait()\nexcept ChildProcessError: pass"
    python = os.path.realpath(sys.executable)
    assert run(["sh", "-c", 'exec "$0" -c "$1"', python, code]).ok


@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_a_hook_dies_with_the_agent_and_is_run_again(rig, ending):
    pids = rig.directory / "pids"
    body = f"[ -e {pids} ] && exit; timeout 600 sleep 600 & echo $$ $! >{pids}; wait"
    rig.configure(hooks={"drain": script(rig.directory / "drain", body)})
    rig.start_and_join()
    rig.schedule("Reboot")
    orphans = processes_in(pids, 2)
    getattr(rig, ending)()
    eventually(lambda: all(map(is_dead, orphans)), "the hook and its child are dead")
    rig.start()
    rig.wait_for("approval_sent")
    steps = [each.step for each in rig.journal.values()]
    assert steps[:3] == ["seen", "drain_started", "drained"]


@pytest.mark.parametrize("ending", ["kill", "stop"])
@pytest.mark.parametrize("hook_finishes", [True, False])
def test_a_daemon_that_a_hook_started_outlives_the_agent_and_can_still_print(
    rig, ending, hook_finishes
):
    pids, gate, printed = (rig.directory / name for name in ("pids", "gate", "printed"))
    daemon = script(
        rig.directory / "daemon",
        f"echo $$ >{pids}; until [ -e {gate} ]; do sleep 0.02; done\n"
        f"head -c 1000000 /dev/zero && touch {printed}",
    )
    body = f"{daemon} &" if hook_finishes else f"setsid {daemon} & wait"
    rig.configure(hooks={"drain": script(rig.directory / "drain", body)})
    rig.callback(gate.touch)
    rig.schedule("Reboot")
    rig.start()
    processes_in(pids, 1)
    if hook_finishes:
        rig.wait_for("drained")
    getattr(rig, ending)()
    gate.touch()
    eventually(printed.exists, "the daemon has printed")


@pytest.mark.parametrize(
    ("printed", "note"),
    [
        (r"printf 'secret\nforewarn: first\nforewarn: Moved.\r\n'; yes | head -c 200000", "Moved."),
        (r"printf fore; sleep 0.1; printf 'warn: split'", "split"),
        ("echo not forewarn: this", ""),
    ],
)
def test_of_a_success_only_the_last_line_for_history_is_kept(printed, note):
    result = run(["sh", "-c", printed])
    assert (result.ok, result.note, result.output) == (True, note, "")


def test_a_hook_gets_what_a_login_would_give(monkeypatch):
    for name in ("HOME", "USER", "LOGNAME"):
        monkeypatch.delenv(name, raising=False)
    user = pwd.getpwuid(os.geteuid())
    output = run(["sh", "-c", 'echo "$HOME $USER $LOGNAME"; exit 1']).output
    assert output.split() == [user.pw_dir, user.pw_name, user.pw_name]
