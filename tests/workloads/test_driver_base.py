"""What the drivers share: choosing a successor, TLS and passwords, and counting connections."""

import json
import socket
import subprocess
import threading
import time
from base64 import b64encode
from pathlib import Path

import pytest

from forewarn_agent.config.workload import DRIVERS, build_workload
from forewarn_agent.workloads import web
from forewarn_agent.workloads.access import Http, basic_authorization, secret
from forewarn_agent.workloads.base import Failed
from forewarn_agent.workloads.occasion import Occasion
from forewarn_sim.azure.serving import Authority, LoopbackServer, Response

MEMBERS = {"a": ["10.0.0.4"], "b": ["DB00000B.internal.cloudapp.net"], "c": ["fd00:0::C"]}
PEERS = {
    "a": {"name": "db_10", "host_name": "db00000A", "addresses": ["10.0.0.4"]},
    "b": {"name": "db_11", "host_name": "db00000B", "addresses": []},
    "c": {"name": "db_12", "host_name": "", "addresses": ["fd00::c"]},
}


def successors(bracing=False, **turns):
    """Each turn is seconds from now, or None for a peer that is out. Our own is in 100."""
    peers = [
        {**PEERS[name], "unavailable": in_s is None, "next_event_at": in_s and time.time() + in_s}
        for name, in_s in turns.items()
    ]
    occasion = Occasion({"FOREWARN_PEERS": json.dumps(peers), "FOREWARN_SECONDS_LEFT": "100"})
    return "".join(occasion.successors(MEMBERS, bracing=bracing))


def test_a_peer_is_known_by_its_address_or_host_name_however_it_is_spelt():
    assert [successors(**{name: None}) for name in "abc"] == ["bc", "ac", "ab"]


def test_with_an_event_coming_for_all_the_furthest_off_is_chosen():
    assert successors(a=50, b=900) == "c"
    assert successors(a=50, b=900, c=None) == "b"
    assert successors(a=None, b=None, c=None) == ""


def test_a_brace_passes_the_lead_to_no_peer_that_is_hit_first():
    assert successors(a=50, b=100, c=None) == "b"
    assert successors(a=50, b=100, c=None, bracing=True) == ""
    assert successors(a=50, b=200, c=None, bracing=True) == "b"


def test_a_vm_in_the_same_event_is_no_successor():
    occasion = Occasion({"FOREWARN_RESOURCES": "A,self", "FOREWARN_UNAVAILABLE": "c"})
    assert occasion.successors(MEMBERS, bracing=False) == ["b"]


@pytest.mark.parametrize("saved", [b"pass word", b"pass word\n", b"\xef\xbb\xbfpass word\r\n"])
def test_a_password_file_as_editors_save_it(tmp_path, saved):
    (tmp_path / "password").write_bytes(saved)
    header = basic_authorization({"user": "me", "password_file": tmp_path / "password"})
    assert header == f"Basic {b64encode(b'me:pass word').decode()}"


@pytest.mark.parametrize("saved", [None, b"", "hunter2".encode("utf-16"), b"me\nhunter2\n"])
def test_a_bad_password_file_is_named_and_not_shown(tmp_path, saved):
    if saved is not None:
        (tmp_path / "password").write_bytes(saved)
    with pytest.raises(Failed, match=str(tmp_path)) as failure:
        secret(tmp_path / "password")
    assert "hunter2" not in str(failure.value)


def test_a_server_is_trusted_only_through_its_authority(tmp_path):
    authority = Authority(tmp_path)
    with LoopbackServer(lambda request: Response(200, b"[1]"), tls=authority) as server:
        assert Http(server.url, {"ca_file": str(authority.ca_file)}).ask("GET", "/") == [1]
        with pytest.raises(Failed, match="certificate verify failed"):
            Http(server.url, {}).ask("GET", "/")
        with pytest.raises(Failed, match="cannot be loaded"):
            Http(server.url, {"ca_file": str(tmp_path / "none")})


@pytest.mark.parametrize("name", [name for name, offer in DRIVERS.items() if "url" in offer.keys])
@pytest.mark.parametrize("hook", ["check", "health"])
def test_another_program_at_the_url_is_a_sentence_and_no_traceback(name, hook):
    status = 500 if name == "web" else 200
    with LoopbackServer(lambda request: Response(status, b'{"hello": 1}')) as server:
        url = server.url.replace("http", "redis") if name == "redis-sentinel" else server.url
        workload = build_workload(Path(), {"driver": name, "url": url}, 5)
        done = subprocess.run(workload.command(hook), capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (1, "", 1), done.stderr


def test_web_waits_for_a_connection_and_goes_on_at_its_limit():
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()

        def drain(limit_s):
            settings = {"url": "", "ports": [address[1]], "limit_s": limit_s, "hook_timeout_s": 600}
            return web.Web(settings, Occasion({})).drain()

        with socket.create_connection(address) as client:
            served = server.accept()[0]
            assert drain(0) == "Stopped waiting after 0 s. Connections still open: 1."
            client.close()
            threading.Timer(0.3, served.close).start()
            assert drain(120) == "No connection is left open."
            assert served.fileno() == -1


def test_windows_connections_are_counted_in_any_language():
    netstat = """
Aktive Verbindungen

  Proto  Lokale Adresse         Remoteadresse          Status           PID
  TCP    0.0.0.0:443            0.0.0.0:0              ABH\u00d6REN          4
  TCP    10.0.0.4:443           10.0.0.9:50000         HERGESTELLT     4
  TCP    10.0.0.4:443           10.0.0.9:50001         WARTEND         0
  TCP    [fd00::4]:80           [fd00::9]:50002        HERGESTELLT     4
  UDP    0.0.0.0:443            *:*                                    4
"""
    assert web.ports_in_netstat(netstat) == [443, 80]


def test_a_failed_connection_names_its_remedy(tmp_path):
    def advice(url):
        with pytest.raises(Failed) as failure:
            Http(url, {}).ask("GET", "/")
        return str(failure.value)

    with LoopbackServer(lambda request: Response(200), tls=Authority(tmp_path)) as secure:
        assert "Set ca_file" in advice(secure.url)
        assert "If the server uses TLS" in advice(secure.url.replace("https", "http"))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert "Start the server" in advice(f"http://127.0.0.1:{unheard.getsockname()[1]}")
