import socket

import pytest

from forewarn_sim.azure.serving import LoopbackServer, Response
from tests.rigs.processes.systemd import Guest

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.mark.system
def test_the_guest_has_only_a_shared_loopback_and_keeps_its_disk_across_a_reboot(tmp_path):
    outside = socket.if_nameindex()
    with Guest(tmp_path) as guest, LoopbackServer(lambda _: Response(200, b"hello")) as server:
        guest.boot()
        assert guest.run("tail -n +2 /proc/net/route").stdout == ""
        guest.run(f"curl -sS {server.url} >/root/heard")
        first = guest.run(BOOT_ID).stdout
        guest.reboot()
        assert guest.run(BOOT_ID).stdout != first
        assert guest.run("cat /root/heard").stdout == "hello"
    assert socket.if_nameindex() == outside
