import os
from pathlib import Path

import pytest

from forewarn_agent.commands.cli import main
from forewarn_agent.config.loading import load_config
from forewarn_agent.errors import ConfigError
from forewarn_agent.system import system
from forewarn_agent.system.sddl import other_writer

MINIMAL = 'control_url = "https://forewarn.example"\n'


def write(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def test_the_defaults(tmp_path):
    config = load_config(write(tmp_path / "agent.toml", MINIMAL))
    assert (config.drain_lead_s, config.timings.hook_timeout_s) == (120, 600)
    assert (config.observe, config.traffic, config.hooks) == (False, None, {})
    assert config.state_dir == Path("/var/lib/forewarn")


def test_drop_ins_override_key_by_key_in_the_order_of_their_names(tmp_path):
    write(tmp_path / "agent.d/20.toml", "drain_lead_s = 20\n[traffic]\nwait_s = 3")
    write(tmp_path / "agent.d/10.TOML", 'drain_lead_s = 10\n[hooks]\ndrain = ["true"]')
    write(tmp_path / "agent.d/30.toml.bak", "not toml")
    write(tmp_path / "agent.d/.#30.toml", "not toml")
    text = '[hooks]\ndrain = "/old"\nrecover = "/opt/my app/up"\n[traffic]\nprobe_port = 80'
    config = load_config(write(tmp_path / "agent.toml", text))
    assert (config.drain_lead_s, config.traffic.wait_s, config.traffic.probe_port) == (20, 3, 80)
    assert config.hooks == {"drain": ["true"], "recover": "/opt/my app/up"}


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    file = tmp_path / "agent.toml"
    clean = load_config(write(file, MINIMAL))
    assert load_config(write(file, MINIMAL.replace("\n", "\r\n").encode("utf-8-sig"))) == clean


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("Drain_Lead_S = 5", ["Drain_Lead_S", "Allowed:", "drain_lead_s"]),
        ("[hook]\ndrain = '/x'", ['"hook"', "[hooks]"]),
        ("[hooks]\nobserve = true", ["hooks.observe", "above the first table"]),
        ("hooks = '/x'", ["[hooks]"]),
        ("drain_lead_s = '2m'", ["drain_lead_s", '"2m"', "seconds"]),
        ("drain_lead_s = true", ["drain_lead_s"]),
        ("drain_lead_s = nan", ["drain_lead_s"]),
        ("hook_timeout_s = -1", ["hook_timeout_s"]),
        ("observe = 'false'", ["true or false"]),
        ("control_url = 'http://forewarn.example'", ["control_url", "loopback"]),
        ("control_url = 'http://127.0.0.1.example'", ["control_url"]),
        ("control_url = 'https://me:hunter2@forewarn.example'", ["control_url"]),
        ("control_url = 'https://forewarn.example:x'", ["control_url"]),
        ("state_dir = 'state'", ["absolute"]),
        ("[hooks]\ndrain = 'systemctl stop app'", ["hooks.drain", "shell string"]),
        ("[hooks]\ndrain = '/bin/sh stop'", ["shell string"]),
        ("[hooks]\ndrain = '/opt/drain --now'", ["shell string"]),
        ("[hooks]\ndrain = ['systemctl stop app']", ["shell string"]),
        ("[hooks]\ndrain = ['./drain']", ["absolute"]),
        ("[hooks]\ndrain = []", ["hooks.drain"]),
        ("[traffic]\nprobe_port = 70000", ["traffic.probe_port", "65535"]),
        ("[traffic]\nprobe_bind = 'eth0'", ["IP address"]),
        ("observe = ", ["not valid TOML", "line 1"]),
        (MINIMAL.encode("utf-16"), ["UTF-8"]),
        pytest.param("a = " + "[" * 5000, ["not valid TOML"], id="nested"),
        pytest.param("#" * 70_000, ["64 KiB"], id="huge"),
    ],
)
def test_bad_config_is_refused_with_the_file_the_key_and_what_is_allowed(
    tmp_path, capsys, text, says
):
    file = write(tmp_path / "agent.toml", "")
    drop_in = write(tmp_path / "agent.d/bad.toml", text + "\n" if isinstance(text, str) else text)
    assert main(["check", "--offline", "--config", str(file)]) == 2
    message = capsys.readouterr().err
    assert [each for each in [str(drop_in), *says] if each not in message] == []
    assert "hunter2" not in message


def test_traffic_must_say_how_and_a_named_file_must_exist(tmp_path):
    with pytest.raises(ConfigError, match="flag_file or probe_port"):
        load_config(write(tmp_path / "agent.toml", "[traffic]\nwait_s = 5"))
    with pytest.raises(ConfigError, match=r"typo\.toml cannot be read"):
        load_config(tmp_path / "typo.toml")


@pytest.mark.parametrize(
    ("loose", "mode", "refused"),
    [
        ("etc/agent.toml", 0o666, True),
        ("etc/agent.d/a.toml", 0o646, True),
        ("etc/agent.d", 0o1777, True),
        ("etc", 0o777, True),
        ("etc", 0o1777, False),
        (".", 0o777, True),
        ("elsewhere", 0o777, True),
    ],
)
def test_config_that_others_could_change_or_replace_is_refused(tmp_path, loose, mode, refused):
    file = write(tmp_path / "etc/agent.toml", MINIMAL)
    write(tmp_path / "etc/agent.d/a.toml", "")
    write(tmp_path / "elsewhere/b.toml", "")
    (tmp_path / "etc/agent.d/b.toml").symlink_to("../../elsewhere/b.toml")
    (tmp_path / loose).chmod(mode)
    if refused:
        with pytest.raises(ConfigError, match="chmod go-w"):
            load_config(file)
    else:
        assert load_config(file).control_url


def test_a_file_that_belongs_to_another_user_is_refused(tmp_path, monkeypatch):
    file = write(tmp_path / "agent.toml", MINIMAL)
    if os.geteuid() == 0:
        os.chown(file, 12345, -1)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: 12345)
    assert "belongs to another user" in system.who_else_can_write(file)


ME = "S-1-5-21-1-2-3-1001"
PROGRAM_DATA = "O:SYD:PAI(A;OICIIO;GA;;;CO)(A;OICI;0x1200a9;;;BU)(A;CI;DCLCRPCR;;;BU)"


@pytest.mark.parametrize(
    ("sddl", "is_parent", "writer"),
    [
        (f"O:BAD:P(A;OICI;FA;;;BA)(A;;FA;;;{ME})(A;;0x1200a9;;;BU)(D;;FA;;;WD)", False, ""),
        ("O:BAD:AI(A;ID;0x1301bf;;;AU)", False, "AU"),
        ("O:S-1-5-21-1-2-3-1002D:P(A;;FA;;;BA)", False, "S-1-5-21-1-2-3-1002"),
        ("O:BAD:NO_ACCESS_CONTROL", False, "Everyone"),
        (PROGRAM_DATA, True, ""),
        (PROGRAM_DATA, False, "BU"),
        ("O:BAD:(A;OICIIO;SDGXGWGR;;;AU)(A;;LC;;;AU)", True, ""),
        ("O:BAD:(A;;FA;;;BU)", True, "BU"),
    ],
)
def test_a_windows_access_list_is_read_for_other_writers(sddl, is_parent, writer):
    assert other_writer(sddl, ME, is_parent=is_parent) == writer
