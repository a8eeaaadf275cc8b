"""What a real program seldom does on demand, played by stand-ins."""

import json
import os
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from forewarn_agent.config.workload import build_workload
from forewarn_agent.workloads import (
    base,
    opensearch,
    pacemaker,
    presence,
    redis_sentinel,
    sparing,
    systemd,
)
from forewarn_agent.workloads.base import Failed
from forewarn_agent.workloads.etcd import Etcd
from forewarn_agent.workloads.occasion import Occasion
from forewarn_agent.workloads.patroni import Patroni
from forewarn_agent.workloads.slurm import Slurm
from forewarn_sim.azure.serving import LoopbackServer, Response
from tests.rigs.drivers import driver
from tests.rigs.processes.agent import script


def test_etcd_does_not_take_its_own_answer_for_a_peer_that_advertises_localhost():
    applied, leader = {"a": 5000, "b": 1, "c": 5000}, ["a"]

    def member(name):
        def answer(request):
            if request.path.endswith("transfer-leadership"):
                leader.append(json.loads(request.body)["targetID"])
            members = [
                {"ID": each, "name": each, "clientURLs": [urls["a"], url], "peerURLs": []}
                for each, url in urls.items()
            ]
            status = {"leader": leader[-1], "raftIndex": 5000, "raftAppliedIndex": applied[name]}
            return Response.json({"header": {"member_id": name}, "members": members, **status})

        return LoopbackServer(answer)

    with ExitStack() as stack:
        urls = {name: stack.enter_context(member(name)).url for name in applied}
        assert driver(Etcd, url=urls["a"]).drain() == "Moved leadership to c."
    assert leader == ["a", "c"]


@pytest.mark.parametrize("mode", [True, "on", "Yes", 1, "quorum"])
def test_patroni_in_synchronous_mode_offers_only_the_synchronous_replica(mode):
    roles = {"a": "leader", "b": "replica", "c": "sync_standby"}
    orders = []

    def answer(request):
        if request.method == "POST":
            orders.append(json.loads(request.body))
            return Response(412)
        return Response.json(
            {
                "state": "running",
                "role": "master",
                "synchronous_mode": mode,
                "members": [
                    {"name": n, "role": r, "api_url": server.url} for n, r in roles.items()
                ],
                "replication": [{"application_name": name, "state": "streaming"} for name in "bc"],
            }
        )

    with LoopbackServer(answer) as server, pytest.raises(Failed, match="412"):
        driver(Patroni, url=server.url).drain()
    assert orders == [{"leader": "a", "candidate": "c"}]


@pytest.mark.parametrize(
    ("manager", "left_s", "is_lifted"), [("n1", -1, True), ("n1", 600, False), ("n2", -1, False)]
)
def test_opensearch_lifts_the_hold_of_a_node_that_never_came_back(manager, left_s, is_lifted):
    held = {
        opensearch.ALLOCATION: opensearch.HELD,
        opensearch.WAS: opensearch.UNSET,
        f"{opensearch.HOLDER}deleted": str(int(time.time() + left_s)),
    }
    values = dict(held)

    def in_effect():
        return {key: value for key, value in values.items() if value is not None}

    def answer(request):
        if request.method == "PUT":
            values.update(json.loads(request.body)["persistent"])
        facts = {"master_node": manager, "nodes": {"n1": {"name": "one"}}}
        return Response.json({**facts, "transient": {}, "persistent": in_effect()})

    with LoopbackServer(answer) as server:
        driver(opensearch.OpenSearch, url=server.url).health()
    assert in_effect() == ({} if is_lifted else held)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """Gives the file of what `scontrol` was told. The node was drained long before this boot."""
    told = tmp_path / "told"
    told.touch()
    script(
        tmp_path / "scontrol",
        f'[ "$1" = show ] || {{ echo "$*" >>{told}; exit; }}\n'
        f"echo SlurmdStartTime=$(date +%s)\n"
        f"grep -q RESUME {told} && echo State=IDLE && exit\n"
        "echo State=IDLE+DRAIN; echo 'Reason=Forewarn: Shutdown : Not responding [slurm@1000]'",
    )
    script(
        tmp_path / "squeue",
        f"grep -q requeue {told} && exit\n"
        'for last; do :; done; for job in "7 7_3" "9 9" "12 11+1"; do set -- $job\n'
        'echo "${last#--format=}" | sed "s/%A/$1/; s/%i/$2/; s/%T/RUNNING/"; done',
    )
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return told


def test_slurm_requeues_one_task_of_an_array_and_not_the_whole(slurm):
    driver(Slurm, "Preempt", node="node1").drain()
    assert slurm.read_text().splitlines()[1:] == ["requeue 7_3", "requeue 9", "requeue 12"]


def test_slurm_resumes_a_new_vm_whose_namesake_was_shut_down_and_deleted(slurm):
    driver(Slurm, node="node1").ready()
    assert slurm.read_text() == "update NodeName=node1 State=RESUME\n"


@pytest.fixture
def runs(tmp_path, monkeypatch):
    """Adds a process to a stand-in for /proc."""
    table = tmp_path / "proc"
    (table / "0").mkdir(parents=True)
    monkeypatch.setattr(presence, "PROCESSES", table)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def add(line):
        (process := table / str(len(list(table.iterdir())))).mkdir()
        (process / "cmdline").write_text(line.replace(" ", "\0"))

    return add


@pytest.fixture
def refusing_url():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unheard.getsockname()[1]}"


@pytest.mark.parametrize(
    ("kind", "bystander", "server"),
    [
        (Patroni, "/usr/bin/postgres-exporter", "/usr/lib/postgresql/15/bin/postgres -D /data"),
        (Patroni, "less /var/log/postgres ", "postgres: checkpointer"),
        (Etcd, "etcdctl watch /", "/usr/bin/etcd"),
        (redis_sentinel.RedisSentinel, "redis-server *:26379 [sentinel]", "redis-server *:6379"),
        (opensearch.OpenSearch, "java -jar app", "/jdk/java org.opensearch.bootstrap.OpenSearch"),
    ],
)
def test_a_refusal_is_no_drain_while_the_server_runs(runs, refusing_url, kind, bystander, server):
    urls = {"url": refusing_url, "sentinel_url": "redis://127.0.0.1"}
    runs(bystander)
    assert driver(kind, **urls).is_stopped()
    runs(server)
    with pytest.raises(Failed, match="yet the server runs here"):
        driver(kind, **urls).is_stopped()


def test_a_real_process_fails_the_drain(refusing_url):
    command = build_workload(Path(), {"driver": "patroni", "url": refusing_url}, 5).command("drain")
    with subprocess.Popen(["postgres"], executable="cat", stdin=subprocess.PIPE):
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "yet the server runs here" in done.stderr


def test_slurm_is_stopped_only_with_no_controller_and_no_job(slurm, runs, tmp_path):
    assert not driver(Slurm, node="node1").is_stopped()
    script(tmp_path / "scontrol", "exit 1")
    assert driver(Slurm, node="node1").is_stopped()
    runs("slurmstepd: [7.batch]")
    assert not driver(Slurm, node="node1").is_stopped()


def test_a_stopped_pacemaker_drains_unless_it_may_have_left_resources(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(pacemaker, "SAVED_CIB", cib := tmp_path / "cib.xml")
    node = driver(pacemaker.Pacemaker)
    cib.write_text('<cib><nvpair name="maintenance-mode" value="false"/></cib>')
    assert node.is_stopped()
    cib.write_text('<cib><nvpair name="maintenance-mode" value="true"/></cib>')
    with pytest.raises(Failed, match="unmanaged"):
        node.is_stopped()
    runs("/usr/lib/pacemaker/pacemaker-execd")
    assert not node.is_stopped()


@pytest.mark.parametrize(("standby", "left"), [("", ""), ("Yes", ""), ("on", "on")])
def test_pacemaker_lifts_the_standby_of_a_deleted_namesake(tmp_path, monkeypatch, standby, left):
    values = [standby]

    def run(program, *words, **_):
        if program == "crm_attribute":
            values.append(words[-1].partition("=")[2])
        own = f'<node uname="a"><nvpair name="standby" value="{values[-1]}"/></node>'
        return {
            "crm_node": "a" if "--name" in words else "1",
            "crm_mon": '<s><nodes><node name="a" online="true"/><node name="b"/></nodes></s>',
            "cibadmin": f"<cib><configuration><nodes>{own}</nodes></configuration></cib>",
        }.get(program, "")

    monkeypatch.setattr(pacemaker, "run", run)
    monkeypatch.setattr(pacemaker, "STOOD_BY", tmp_path / "mark")
    monkeypatch.setattr(base, "VM_ID", tmp_path / "id")
    node = driver(pacemaker.Pacemaker, "Shutdown")
    if not standby:
        node.drain()
        with pytest.raises(Failed, match="still in Forewarn's standby"):
            node.ready()
    base.VM_ID.write_text("new")
    if standby != "on":
        with pytest.raises(Failed, match="still in Forewarn's standby"):
            node.check()
    node.ready()
    assert values[-1] == left


@pytest.mark.parametrize(
    ("out", "free"),
    [
        ("pg.1", ["pg.2", "pg.10", "pg.a.example.net"]),
        ("PG.2.example.net.", ["pg.1", "pg.10", "pg.a.example.net"]),
        ("pg.a", ["pg.1", "pg.2", "pg.10"]),
        ("pg", ["pg.1", "pg.2", "pg.10"]),
    ],
)
def test_names_that_differ_after_a_dot_are_different_peers(out, free):
    members = dict.fromkeys(("pg.1", "pg.2", "pg.10", "pg.a.example.net"), ())
    assert Occasion({"FOREWARN_RESOURCES": out}).successors(members, bracing=False) == free


@pytest.mark.parametrize(
    ("name", "vm_id", "is_started"), [("a", "1", True), ("b", "1", False), ("a", "2", False)]
)
def test_systemd_starts_no_unit_for_a_mark_from_an_image(
    tmp_path, monkeypatch, name, vm_id, is_started
):
    states = ["active"]

    def run(_, verb, *words, **limits):
        states.append({"stop": "inactive", "start": "active"}.get(verb, states[-1]))
        return f"Id=worker.service\nLoadState=loaded\nActiveState={states[-1]}"

    def on(name, vm_id):
        base.VM_ID.write_text(vm_id)
        settings = {"hook_timeout_s": 600, "units": ["worker"]}
        return systemd.Systemd(settings, Occasion({"FOREWARN_VM_NAME": name}))

    monkeypatch.setattr(systemd, "run", run)
    monkeypatch.setattr(systemd, "UNITS", tmp_path)
    monkeypatch.setattr(base, "VM_ID", tmp_path / "id")
    on("a", "1").drain()
    later = on(name, vm_id)
    later.drain()
    later.recover()
    assert (states[-1] == "active") == is_started


@pytest.mark.parametrize(
    ("path", "answer", "no"),
    [
        ("/cluster", None, "cannot read its cluster from the DCS"),
        ("/config", {"pause": "on"}, "patronictl resume"),
        ("/b", {"failsafe_mode_is_active": True}, "failsafe mode"),
        ("/b", {"xlog": {"replayed_location": 6}}, "b is not streaming"),
        ("/patroni", {"state": "crashed"}, "PostgreSQL is not serving: crashed"),
    ],
)
def test_a_patroni_leader_says_no(monkeypatch, path, answer, no):
    monkeypatch.setattr(sparing, "SETTLE_S", 0)
    monkeypatch.setattr(sparing, "CATCH_UP_S", 0)
    changes = {}

    def serve(request):
        roles = {"a": "leader", "b": "replica"}
        members = [{"name": n, "role": r, "api_url": f"{server.url}/{n}"} for n, r in roles.items()]
        senders = [{"application_name": "b", "state": "streaming"}]
        usual = {"members": members, "state": "running", "role": "master", "xlog": {"location": 7}}
        change = changes.get(request.path, {})
        if change is None:
            return Response(503)
        return Response.json({**usual, "replication": senders, **change})

    with LoopbackServer(serve) as server:
        driver(Patroni, url=server.url).can_spare()
        changes[path] = answer
        with pytest.raises(Failed, match=no):
            driver(Patroni, url=server.url).can_spare()


def test_a_single_opensearch_node_can_be_spared_and_drained():
    shard = {"shards": {"0": [{"state": "STARTED", "node": "n1"}]}}
    state = {
        "cluster_manager_node": "n1",
        "nodes": {"n1": {"name": "one", "transport_address": "127.0.0.1:9300", "roles": ["data"]}},
        "routing_table": {"indices": {"logs": shard}},
        "metadata": {"cluster_coordination": {"last_committed_config": ["n1"]}},
    }
    with LoopbackServer(lambda request: Response.json(state)) as server:
        node = driver(opensearch.OpenSearch, url=server.url)
        node.leader()
        node.can_spare()
        assert "only one" in node.drain()
