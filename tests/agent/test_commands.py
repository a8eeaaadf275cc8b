import json
import signal
import time

import pytest

from forewarn_agent.commands import local
from forewarn_agent.commands.cli import main
from forewarn_protocol import __version__
from forewarn_sim.azure.imds import Route, Token, TokenRefused
from forewarn_sim.azure.serving import Response, reserve_port
from tests.rigs.processes.agent import script
from tests.rigs.processes.waiting import eventually


@pytest.fixture
def call(capsys, monkeypatch):
    """Runs a command in this process, and gives its exit code and all that it printed."""

    def call(rig, *words):
        for name, value in rig.environment.items():
            monkeypatch.setenv(name, value)
        code = main([*words, "--config", str(rig.machine.config_file)])
        return code, "".join(capsys.readouterr())

    return call


def failures(call, rig, *words):
    code, output = call(rig, "check", "--json", *words)
    report = json.loads(output)
    assert (code == 0) == report["ok"]
    return {each["name"]: each for each in report["checks"] if not each["ok"]}


def test_status_shows_the_phase_and_why_each_event_waits(rig, call):
    rig.admits = False
    event = rig.schedule("Reboot")
    rig.imds.schedule("Reboot", ["web_2"])
    rig.start_and_join()
    eventually(lambda: "web_2 has the slot. [over_budget]" in call(rig, "status")[1], "it says why")
    code, output = call(rig, "status", "--json")
    status = json.loads(output)
    assert (code, status["running"], status["phase"]) == (0, True, "serving")
    assert [(each["id"], each["reason"]) for each in status["events"]] == [
        (event.id, "over_budget")
    ]

    rig.endpoint.fail(status=410)
    rig.override = lambda _: Response.json({"message": "Down\x1b[2J."}, 503)
    eventually(lambda: call(rig, "status")[1].count("failing since") == 2, "it shows both faults")
    code, output = call(rig, "status")
    assert (code, "IMDS answered 410" in output, "\x1b" in output) == (1, True, False)
    rig.kill()
    assert json.loads(call(rig, "status", "--json")[1])["running"] is False


def test_maintenance_begins_only_once_drained_and_ends_even_across_a_boot(rig, call, monkeypatch):
    gate = rig.directory / "gate"
    rig.configure(
        hooks={"drain": ["sh", "-c", f"until [ -e {gate} ]; do sleep 0.02; done"]},
        traffic={"flag_file": rig.flag, "wait_s": 0},
    )
    rig.start_and_join()
    begin = rig.spawn("maintenance", "begin", "--reason", "kernel update")
    rig.wait_for("drain_started")
    rig.wait_for_polls(10)
    assert (begin.poll(), "kernel update" in rig.wait_for("seen").message) == (None, True)
    gate.touch()
    assert "is drained" in begin.communicate()[0]
    assert begin.returncode == 0
    rig.kill()
    (rig.directory / "boot_id").write_text("second")
    monkeypatch.setattr(local, "AGENT_WAIT_S", 0)
    code, output = call(rig, "maintenance", "end")
    assert (code, "as soon as it runs" in output, rig.flag.exists()) == (1, True, True)
    rig.start()
    rig.wait_for("recovered")
    assert (rig.flag.exists(), rig.imds.approvals) == (False, [])


@pytest.mark.parametrize("interrupt", [None, signal.SIGINT, signal.SIGTERM])
def test_maintenance_that_gets_no_slot_is_withdrawn(rig, interrupt):
    rig.admits = False
    rig.start_and_join()
    begin = rig.spawn("maintenance", "begin", "--wait", "1h" if interrupt else "0.5s")
    if interrupt:
        assert begin.stdout.readline().startswith("Not draining yet.")
        begin.send_signal(interrupt)
    assert "withdrawn" in begin.communicate()[1]
    assert begin.returncode == 1
    if interrupt:
        assert rig.wait_for("gone").reason == "withdrawn"
    eventually(lambda: rig.pictures[-1].events == (), "the request has gone")


def test_maintenance_of_a_groups_only_member_fails_at_once_unless_alone(rig):
    rig.is_only_member = True
    rig.start_and_join()
    refused = rig.command("maintenance", "begin")
    assert (refused.returncode, "refused: Give --alone.\n" in refused.stderr) == (1, True)
    assert rig.command("maintenance", "begin", "--alone").returncode == 0


def test_maintenance_is_withdrawn_if_the_terminal_has_gone(rig):
    rig.start_and_join()
    with rig.spawn("maintenance", "begin") as begin:
        begin.stdout.close()
        assert begin.wait() != 0
    eventually(lambda: rig.pictures[-1].events == (), "the request is withdrawn")
    rig.wait_for("gone")


def test_retire_returns_once_the_control_plane_knows_and_maintenance_is_then_refused(rig, call):
    rig.start_and_join()
    assert call(rig, "retire")[0] == 0
    assert (rig.pictures[-1].retiring, rig.pictures[-1].phase) == (True, "serving")
    refused = rig.command("maintenance", "begin")
    assert (refused.returncode, "has retired" in refused.stderr) == (1, True)


def test_with_no_agent_running_a_request_fails_and_leaves_nothing(rig, call, monkeypatch):
    monkeypatch.setattr(local, "AGENT_WAIT_S", 0)
    for words in (["maintenance", "begin"], ["retire"]):
        code, output = call(rig, *words)
        assert (code, "No agent is running" in output) == (1, True)
    assert not rig.state_dir.exists()


def test_check_tries_everything_and_drains_nothing(tls_rig, call):
    rig = tls_rig
    rig.imds.issuer = lambda *_: Token("secret", time.time() + 3600)
    hooks = {
        hook: ["touch", str(rig.directory / hook)]
        for hook in ("drain", "recover", "notify", "health", "ready")
    }
    traffic = {"flag_file": rig.flag, "probe_port": reserve_port(rig), "probe_bind": "127.0.0.1"}
    rig.configure(audience="api://forewarn", hooks=hooks, traffic=traffic)
    rig.schedule("Preempt")
    code, output = call(rig, "check")
    assert (code, "puts this VM in rg/web" in output, "secret" in output) == (0, True, False)
    assert [hook for hook in hooks if (rig.directory / hook).exists()] == ["health", "ready"]
    assert [each.path for each in rig.calls] == ["/api/health", "/api/v1/whoami"]
    assert json.loads(rig.calls[-1].body)["vm_id"] == rig.endpoint.vm.vm_id
    assert not rig.flag.exists()


def refuse_audience(*_):
    raise TokenRefused("invalid_resource")


def forbid(call):
    return call.body and Response.json({"reason": "unbound", "message": "Not attached."}, 403)


@pytest.mark.parametrize(
    ("breaks", "name", "remedy"),
    [
        (lambda rig: rig.endpoint.fail(Route.COMPUTE), "imds", "firewall"),
        (lambda rig: rig.endpoint.fail(Route.EVENTS, status=200), "feed", "Try again"),
        (lambda rig: setattr(rig.imds, "issuer", None), "token", "Attach a managed identity"),
        (lambda rig: setattr(rig.imds, "issuer", refuse_audience), "token", "Set audience"),
        (lambda rig: rig.control.close(), "control plane", "outbound route"),
        (lambda rig: rig.environment.update(REQUESTS_CA_BUNDLE=""), "control plane", "private CA"),
        (lambda rig: rig.configure(), "control plane", "application ID URI"),
        (lambda rig: setattr(rig, "override", forbid), "sign-in", "Attach the identity"),
        (
            lambda rig: rig.configure(audience="api://x", hooks={"health": ["false"]}),
            "health hook",
            "Start the service",
        ),
    ],
)
def test_check_names_the_one_fault_and_its_remedy(tls_rig, call, breaks, name, remedy):
    tls_rig.imds.issuer = lambda *_: Token("secret", time.time() + 3600)
    breaks(tls_rig)
    found = failures(call, tls_rig)
    assert list(found) == [name]
    assert remedy in found[name]["remedy"]


def test_an_offline_check_needs_no_control_url_and_touches_nothing(rig, call):
    rig.configure(control_url=None, hooks={"health": ["false"]})
    assert failures(call, rig, "--offline") == {}
    assert (rig.endpoint.requests(), rig.state_dir.exists()) == ([], False)


@pytest.mark.parametrize(
    ("spoil", "remedy"),
    [
        (lambda hook: hook.unlink(), "Install it"),
        (lambda hook: hook.chmod(0o644), "chmod +x"),
        (lambda hook: hook.chmod(0o757), "chmod go-w"),
        (lambda hook: hook.write_bytes(b"#!/bin/sh\r\n"), "LF endings"),
        (lambda hook: hook.write_bytes(b"\xef\xbb\xbf#!/bin/sh\n"), "UTF-8 without"),
        (lambda hook: hook.write_text("#!/no/such/shell -e\n"), "Install that"),
        (lambda hook: hook.write_text("echo hello\n"), "Start it with a line such as #!/bin/sh"),
    ],
)
def test_an_offline_check_finds_a_hook_that_would_not_start(rig, call, spoil, remedy):
    hook = script(rig.directory / "drain", "")
    rig.configure(hooks={"drain": hook})
    spoil(hook)
    assert remedy in failures(call, rig, "--offline")["drain hook"]["remedy"]


def test_check_finds_a_traffic_wait_that_leaves_the_hook_no_time(rig, call):
    rig.configure(drain_lead_s=10, hooks={"drain": ["true"]}, traffic={"flag_file": rig.flag})
    assert "drain_lead_s" in failures(call, rig, "--offline")["traffic"]["remedy"]


@pytest.mark.parametrize(("lead_s", "fails"), [(480, False), (600, True), (900, True)])
def test_check_fails_a_lead_that_leaves_no_time_for_turns(rig, call, lead_s, fails):
    rig.configure(drain_lead_s=lead_s)
    assert ("drain_lead_s" in failures(call, rig, "--offline")) == fails


@pytest.mark.parametrize("other", ["notify", "recover", "health", "ready"])
def test_check_says_when_nothing_would_undo_the_drain(rig, call, other):
    rig.configure(hooks={"drain": ["true"], other: ["true"]})
    code, output = call(rig, "check", "--offline")
    assert (code, "not run the drain hook for a Freeze" in output) == (0, other == "notify")


def test_a_stranded_vm_names_the_command_that_returns_it_to_service(rig, call):
    rig.configure(hooks={"drain": ["true"]}, traffic={"flag_file": rig.flag, "wait_s": 0})
    rig.admits = False
    event = rig.schedule("Reboot", notice_s=100)
    rig.start()
    rig.wait_for("drained")
    rig.imds.cancel(event.id)
    eventually(lambda: "stranded, waiting for a boot, or" in call(rig, "status")[1], "it says so")
    assert "maintenance end" in call(rig, "status")[1]
    code, said = call(rig, "retire")
    assert (code, "maintenance end" in said, rig.flag.exists()) == (1, True, True)
    assert call(rig, "maintenance", "end")[0] == 0
    rig.wait_for("recovered")
    assert not rig.flag.exists()


@pytest.mark.parametrize(
    ("words", "code", "says"),
    [
        (["--version"], 0, __version__),
        (["maintenance", "begin", "--help"], 0, "example:"),
        (["protect", "--help"], 0, "--config"),
        (["maintenance", "begin", "--wait", "30"], 2, "like 90s"),
        ([], 2, "COMMAND"),
    ],
)
def test_the_parser_explains_itself(capsys, words, code, says):
    with pytest.raises(SystemExit) as ended:
        main(words)
    assert (ended.value.code, says in "".join(capsys.readouterr())) == (code, True)
