"""The packaged agent patches a web tier with real apt, and really reboots each guest."""

from contextlib import ExitStack

import pytest

from forewarn_sim.azure.compute import Vm
from forewarn_sim.azure.imds import FakeImds
from forewarn_sim.fleet import ControlProcess, Program
from tests.release.installed import Repeating, get
from tests.rigs.http.cli import Cli
from tests.rigs.processes.site import CONTROL_TIMINGS
from tests.rigs.processes.systemd import Guest
from tests.rigs.processes.waiting import eventually

pytestmark = pytest.mark.system

FRONT_PORT = 8000
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
AGENT = """
control_url = "{control}"
imds_url = "{imds}"
[hooks]
drain = ["systemctl", "stop", "nginx"]
recover = ["systemctl", "start", "nginx"]
health = ["systemctl", "is-active", "nginx"]
[traffic]
probe_port = {probe}
wait_s = 3
[tasks.patch]
run = ["forewarn-agent", "patch"]
reboot = "if_needed"
[testing]
health_s = 0.5
retry_s = 0.2
"""
HAPROXY = f"""
defaults
    mode http
    retries 0
    timeout connect 10s
    timeout client 45s
    timeout server 45s
    timeout check 10s
listen web
    bind 127.0.0.1:{FRONT_PORT}
    option httpchk GET /healthz
    default-server check inter 300ms fall 1 rise 1
"""
# A source on the guest's own disk, with a new kernel and an agent that must be left alone.
REPOSITORY = r"""
set -e; mkdir /repo; cd /repo
package() {
    mkdir -p $1$2/DEBIAN $1$2/boot; touch $1$2/boot/vmlinuz-$1-$2
    printf 'Package: %s\nVersion: %s\nArchitecture: all\nMaintainer: x\nDescription: x\n' $1 $2 \
        >$1$2/DEBIAN/control
    dpkg-deb --build $1$2 $1$2.deb
    { cat $1$2/DEBIAN/control; echo "Filename: ./$1$2.deb"; echo "Size: $(stat -c%s $1$2.deb)"
      echo "SHA256: $(sha256sum <$1$2.deb | cut -d' ' -f1)"; echo; } >>Packages
}
package kernel 1; package kernel 2; package forewarn-agent 99
dpkg --install kernel1.deb /root/agent.deb
rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] file:/repo ./' >/etc/apt/sources.list
systemctl enable --now nginx forewarn-agent
"""
VERSIONS = "dpkg-query --show --showformat='${Version} ' forewarn-agent kernel"


def provision(guest, number, deb, imds, control):
    endpoint = imds.add(Vm.uniform("web", number, resource_group="prod"))
    config = AGENT.format(control=control.url, imds=endpoint.url, probe=8090 + number)
    guest.write("/etc/forewarn/agent.d/50-test.toml", config)
    site = f"server {{ listen 127.0.0.1:{8080 + number}; return 200; }}"
    guest.write("/etc/nginx/sites-available/default", site)
    guest.write("/root/agent.deb", deb.read_bytes())
    guest.boot()
    guest.run(REPOSITORY)
    return f"    server web{number} 127.0.0.1:{8080 + number} port {8090 + number}\n"


def test_a_roll_patches_and_reboots_the_web_tier_and_no_request_fails(tmp_path, deb):
    with ExitStack() as stack:
        guests = [stack.enter_context(Guest(tmp_path / f"web{n}", n > 0)) for n in range(2)]
        imds = stack.enter_context(FakeImds(rate_limit=False))
        policy = "[defaults]\nheartbeat_s = 2"
        control = ControlProcess(tmp_path / "control", policy=policy, timings=CONTROL_TIMINGS)
        stack.enter_context(control)
        cli = Cli(control.url)
        servers = [provision(each, n, deb, imds, control) for n, each in enumerate(guests)]
        (tmp_path / "haproxy.cfg").write_text(HAPROXY + "".join(servers))
        eventually(lambda: [g.available for g in control.status().groups] == [2], "both serve")
        front = Program(
            ["/usr/sbin/haproxy", "-db", "-f", tmp_path / "haproxy.cfg"], tmp_path / "log"
        )
        front.start()
        stack.callback(front.kill)
        eventually(lambda: get(FRONT_PORT, "/") == 200, "the front end serves")
        before = [(each.run(BOOT_ID).stdout, each.run(VERSIONS).stdout) for each in guests]

        def has_stopped():
            for guest in guests:
                guest.boot_if_rebooting()
            [roll] = control.get("/api/v1/rolls")
            return roll["state"] != "running" or roll["done"] > len(done)

        with Repeating(lambda: get(FRONT_PORT, "/")) as requests:
            words = ("prod/web", "--task", "patch", "--soak", "1s", "--reason", "CHG1", "--detach")
            cli("roll", "start", *words)
            done = []
            for guest in guests:
                eventually(has_stopped, "a turn has ended")
                done.append(guest)

        print(*(f"{each.vm} {each.step}: {each.message}" for each in control.history()), sep="\n")
        assert "done, 2 of 2 done" in cli.out("roll", "status")
        assert list(requests.outcomes) == [200]
        print(requests.outcomes)
        for guest, (boot_id, versions) in zip(guests, before, strict=True):
            assert guest.run(BOOT_ID).stdout != boot_id
            assert guest.run(VERSIONS).stdout == versions.replace(" 1 ", " 2 ") != versions
