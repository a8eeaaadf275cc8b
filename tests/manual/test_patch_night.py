"""Follows docs/guides/patch-night.md, with real agents and stand-ins for apt and dpkg."""

import sys
from pathlib import Path

import pytest

from forewarn_sim.fleet import ControlProcess
from tests.rigs.guides import enroll, last_paragraph, save_context
from tests.rigs.http.cli import Cli
from tests.rigs.http.estate import config_in
from tests.rigs.manual import Page, redirected
from tests.rigs.processes.agent import script
from tests.rigs.processes.site import CONTROL_TIMINGS, Site

# Both work in the folder of the VM whose agent runs them.
APT_GET = """
case "$*" in *upgrade) ;; *) exit 0 ;; esac
cd "$(cat "$(dirname "$0")/$FOREWARN_VM_NAME")"
if [ -e disk-full ]; then
    echo "E: You don't have enough free space in /var/cache/apt/archives/." >&2
    exit 100
fi
touch patched reboot-required
"""
DPKG_QUERY = """
cd "$(dirname "$(tr '\\0' '\\n' </proc/$PPID/cmdline | tail -n 1)")"
if [ -e patched ]; then
    printf 'installed linux-image-cloud-amd64 6.1.140-1\\ninstalled openssl 3.0.16-1~deb12u1\\n'
else
    printf 'installed linux-image-cloud-amd64 6.1.137-1\\ninstalled openssl 3.0.15-1~deb12u1\\n'
fi
"""


def enrolled_tasks(page, folder):
    def already_enrolled(estate):
        _, vms = estate.scale_set()
        estate.enroll("prod/web", "--driver", "web")
        return vms

    files = {"web/agent.toml": page.file("agent.toml")}
    config = config_in(enroll(page, folder, already_enrolled, files, last_paragraph)[1])
    assert config["workload"]["driver"] == "web"
    return config["tasks"]


def web_tier(site, folder, tasks):
    site.resource_group = "prod"
    machines = [site.build(hooks=("health", "ready"), tasks=tasks) for _ in range(3)]
    for machine in machines:
        (folder / machine.name).write_text(str(machine.directory))
        machine.boot()
    site.wait_until_all_available()
    site.obey_reboots()
    return machines


@pytest.mark.system
def test_the_guide(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir(mode=0o755)
    script(folder / "apt-get", APT_GET)
    script(folder / "dpkg-query", DPKG_QUERY)
    monkeypatch.setenv("PATH", f"{folder}:{Path(sys.executable).parent}", prepend=":")
    monkeypatch.setenv("LOGNAME", "sre@example.com")
    policy = "[defaults]\nheartbeat_s = 1"
    with (
        Page("docs/guides/patch-night.md") as page,
        ControlProcess(tmp_path / "control", policy=policy, timings=CONTROL_TIMINGS) as control,
        Site(tmp_path / "site", control) as site,
    ):
        cli = Cli(control.url)
        save_context(page, tmp_path)
        machines = web_tier(site, folder, enrolled_tasks(page, tmp_path / "azure"))

        def shown(words, **options):
            return cli.out(*words[1:], columns=100, **options)

        def ending(words, **options):
            return "".join(shown(words, **options).rpartition("prod/web: ")[1:])

        page.run("forewarn roll start", shown)
        (machines[1].directory / "disk-full").touch()
        page.run("forewarn roll start", lambda words: ending([*words, "--soak", "1s"], code=1))
        assert [(each.directory / "patched").exists() for each in machines] == [True, False, False]
        assert "roll_halted" in [each.reason for each in site.history(step="alert_opened")]
        page.run("forewarn history", shown)
        (machines[1].directory / "disk-full").unlink()
        page.run("forewarn roll resume", ending)
        assert [each.boots for each in machines] == [2, 2, 2]
        page.run("forewarn report", shown)
        monkeypatch.chdir(tmp_path)
        page.run("forewarn report", lambda words: redirected(words, shown))
        assert "3 of 3 VMs done" in (tmp_path / "CHG123.html").read_text()
