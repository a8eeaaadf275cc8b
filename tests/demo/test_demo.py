import os
import pty
import re
import signal
import subprocess

import psutil
import pytest
import requests

from forewarn_sim.azure.serving import LoopbackServer, Response

FINDINGS = [
    r"ok Shared Reboot approval waited [\d.]+s for web_\d",
    r"ok Budget web_\d queued for .* at most 2 VMs out at once",
    r"ok Short Freeze web_0 rode it out",
    r"web_5 hook handed leadership to web_3",
    r"ok Leader web_5 braced [\d.]+s ahead",
    r"ok Spot eviction batch_0 had drained",
    r"ok Scale-in web_5 drained",
    r"ok Bad patch it reached only web_0",
    r"ok Recovery 5 VMs came back",
    r"(\d) of \1 interruptions found the VM drained",
]


def words_of(text):
    return " ".join(text.split())


def test_the_demo_tells_its_whole_story_and_leaves_nothing_behind(start_demo):
    # A proxy that nothing listens on: the demo must not go through it.
    demo = start_demo(
        environment={"http_proxy": "http://127.0.0.1:9", "no_proxy": "", "PATH": os.defpath}
    )
    demo.wait_for("web_0 drained")
    assert "Summary" not in demo.output
    demo.wait_for("Summary")
    demo.check_it_ends(0)
    for finding in FINDINGS:
        assert re.search(finding, words_of(demo.output))
    assert demo.output.isascii() and "\x1b" not in demo.output
    *story, next_command = demo.output.splitlines()
    assert max(map(len, story)) <= 80
    assert "--agent-config" in pasted(f"{next_command} --help")


def pasted(command):
    """What it prints in a new terminal, where no virtual environment is active."""
    environment = os.environ | {"PATH": os.defpath, "NO_COLOR": "1", "TERM": "dumb"}
    return subprocess.check_output(["sh", "-c", command], env=environment, text=True)


@pytest.mark.system
@pytest.mark.timeout(600)
def test_it_stays_on_the_users_policy_and_hooks_and_takes_events_from_them(start_demo, tmp_path):
    calls, pages = tmp_path / "calls", []
    policy, config = tmp_path / "policy.toml", tmp_path / "agent.toml"
    with LoopbackServer(lambda request: pages.append(request) or Response()) as theirs:
        policy.write_bytes(
            b'\xef\xbb\xbf[[groups]]\r\nmatch = "SHOP/*"\r\nmax_unavailable = 3\r\n'
            b'approval = { Redeploy = "never" }\r\n'
            b'[[alerts]]\r\nformat = "json"\r\nsecret = "PAGER"'
        )
        config.write_text(f"""
            control_url = "{theirs.url}"
            imds_url = "{theirs.url}"
            state_dir = "{tmp_path / "their-state"}"
            observe = true
            [hooks]
            drain = ["sh", "-c", "echo $FOREWARN_EVENT_TYPE >> {calls}; ls {tmp_path} >> {calls}"]
            recover = ["true"]
            [traffic]
            flag_file = "{tmp_path / "their-flag"}"
            probe_port = {theirs.port}
            probe_bind = "127.0.0.1"
            wait_s = 0
        """)
        options = ["--stay", "--policy", policy, "--agent-config", config]
        demo = start_demo(*options, environment={"PAGER": theirs.url, "PATH": os.defpath})
        demo.wait_for("Your turn")
        assert demo.output.startswith("These hooks will really run on this machine")
        assert "web_2 draining anyway" in words_of(demo.output) and " alert " in demo.output
        assert "differs Budget web_2: The policy's `approval` is `never`" in words_of(demo.output)
        play_at_the_prompt(demo)
        demo.process.send_signal(signal.SIGINT)
        demo.check_it_ends(0)
    assert pages == []
    assert {"Reboot", "Redeploy", "Preempt", "Terminate", "Freeze"} <= set(
        calls.read_text().split()
    )
    assert "their-" not in calls.read_text()


def play_at_the_prompt(demo):
    dashboard = re.search(r"Dashboard: +(\S+)", demo.output)[1]
    assert "<html" in requests.get(dashboard).text

    assert "shop/web" in pasted(re.search(r"Command line: +(.*)", demo.output)[1])
    on_the_vm = re.search(r"On web_0: +(.*)", demo.output)[1]
    assert "is drained" in pasted(on_the_vm.replace(" status ", " maintenance begin "))
    pasted(on_the_vm.replace(" status ", " maintenance end "))

    demo.type("Freeze WEB_1 for 30s in 1h", "web_1 approved")
    demo.type("redeploy web_3", "web_3 waiting")
    demo.type("status", "Redeploy of web_3, due in")
    demo.type("skip web_3", "web_3 drained")
    demo.type("cancel web_3", "web_3 recovered")
    demo.type("reboot web_0 web_1 web_2 web_4 in 1h", "can never fit")
    demo.type("cancel web_0", "Resolved: An event for web_0")
    demo.type("add web", "Added web_6")
    demo.type("reboot web_6 by user", "web_6 recovered")
    for mistake, answer in [
        ("reboot web_5", "name one or more of these VMs: web_0"),
        ("reboot web_0 batch_1", "several VMs of one scale set"),
        ("reboot web_0 in soon", "'soon' is not a duration"),
        ("reboot web_0 in 999999d", "is longer than 30d"),
        ("reboot web_0 for 5s", "only a Freeze has a length"),
        ("cancel web_0", "no event that has yet to start"),
        ("dance", "'dance' is not a command"),
    ]:
        demo.type(mistake, answer)
    demo.process.stdin.close()
    demo.wait_for("Running until interrupted")
    assert requests.get(dashboard).ok


@pytest.mark.parametrize(
    ("moment", "interrupt"), [("Forewarn demo", signal.SIGTERM), ("draining", signal.SIGINT)]
)
def test_an_interrupt_leaves_nothing_behind(start_demo, moment, interrupt):
    demo = start_demo()
    demo.wait_for(moment)
    demo.process.send_signal(interrupt)
    demo.check_it_ends(130)


def test_it_exits_1_when_an_agent_dies(start_demo):
    demo = start_demo()
    demo.wait_for("1/")
    agents = [each for each in demo.children() if "forewarn_agent" in command_of(each)]
    next(each for each in agents if "batch_1" in command_of(each)).kill()
    demo.check_it_ends(1)
    assert "The agent on batch_1 ended" in demo.output


def command_of(process):
    try:
        return " ".join(process.cmdline())
    except psutil.Error:
        return ""


def test_on_a_terminal_no_hook_runs_unless_the_user_agrees(start_demo, tmp_path):
    config = tmp_path / "agent.toml"
    config.write_text(f'[hooks]\nhealth = ["touch", "{tmp_path / "ran"}"]')
    keyboard, terminal = pty.openpty()
    demo = start_demo("--agent-config", config, stdin=terminal)
    demo.wait_for("Run them?")
    os.write(keyboard, b"\n")
    demo.check_it_ends(1)
    assert not (tmp_path / "ran").exists()
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    ("option", "text", "complaint"),
    [
        ("--policy", None, "no such file"),
        ("--policy", "[defaults]\nmax_unavailable = 0", "max_unavailable"),
        ("--agent-config", "[hooks]\ndrian = 1", "hooks.drian"),
        ("--agent-config", '[hooks]\ndrain = "/no/such/hook"', "is not on this machine"),
        ("--agent-config", '[hooks]\ndrain = "ITSELF"', "is not executable. Run: chmod +x"),
    ],
)
def test_a_bad_file_is_named_and_nothing_starts(start_demo, tmp_path, option, text, complaint):
    file = tmp_path / "theirs.toml"
    if text:
        file.write_text(text.replace("ITSELF", str(file)))
    demo = start_demo(option, file)
    demo.check_it_ends(2)
    assert demo.output.startswith(f"Error: {file}") and complaint in demo.output
