"""Each driver's decision, as a function of what it has read."""

import json
import threading
from itertools import combinations, product

import pytest

from forewarn_agent.workloads import etcd, opensearch_view, pacemaker_view, patroni_view, redis_view
from forewarn_agent.workloads.base import Driver, Failed, answers
from forewarn_agent.workloads.occasion import Going, Occasion
from forewarn_agent.workloads.sparing import require_leader

YES = ""


def verdict(rule, *facts, **more):
    try:
        rule(*facts, **more)
    except Failed as no:
        return str(no)
    return YES


def holds(said, expected):
    """`expected` is YES, or some words of the no."""
    return expected in said and bool(said) == bool(expected)


def going(names=""):
    """One letter for each member, and ? for a VM that matches none."""
    return Going(frozenset(names.replace("?", "")), ("vm9",) * names.count("?"))


@pytest.mark.parametrize(
    ("vm", "expected"),
    [
        ({"addresses": ["10.0.0.5"], "drivers": []}, Going(frozenset("b"))),
        ({"host_name": "DB-C", "drivers": ["etcd"]}, Going(frozenset("c"))),
        ({"addresses": ["10.0.0.9"], "drivers": ["patroni", "etcd"]}, Going(unmatched=("vm",))),
        ({"addresses": ["10.0.0.9"], "drivers": ["patroni"]}, Going()),
        ({"addresses": ["127.0.0.1"], "drivers": []}, Going()),
    ],
)
def test_a_going_vm_is_a_member_any_member_or_nothing(vm, expected):
    told = {"FOREWARN_GOING": "vm", "FOREWARN_GOING_PEERS": json.dumps([{"name": "vm", **vm}])}
    members = {"b": ["10.0.0.5", "127.0.0.1"], "c": ["db-c.example.net"]}
    assert Occasion(told).going("etcd", members) == expected


def test_a_second_member_on_this_vm_goes_with_it():
    members = {"b": ["10.0.0.4"], "c": ["10.0.0.5", "localhost"]}
    assert Occasion({}).going("etcd", members, ["10.0.0.4", "localhost"]) == going("b")


def test_a_going_vm_is_no_successor():
    assert Occasion({"FOREWARN_GOING": "b"}).successors({"b": [], "c": []}, bracing=False) == ["c"]


@pytest.mark.parametrize(
    ("size", "peers", "expected"),
    [("1", "b", "forewarn-group tag"), ("1", "", YES), ("2", "b", YES), ("0", "b", YES)],
)
def test_a_group_of_one_may_have_no_peers(size, peers, expected):
    driver = Driver({"hook_timeout_s": 1}, Occasion({"FOREWARN_GROUP_SIZE": size}))
    assert holds(verdict(driver.require_group, dict.fromkeys(peers, ())), expected)


def test_a_peer_that_hangs_or_talks_nonsense_is_left_out():
    never = threading.Event()
    asks = {"a": lambda: 1, "b": never.wait, "c": lambda: {}["state"]}
    assert "b" not in answers(lambda name: asks[name](), "b", 0.01)
    assert answers(lambda name: asks[name](), "ac", 60) == {"a": 1}
    never.set()


UP, BEHIND, LEADERLESS = etcd.Voter(True, 7), etcd.Voter(True, 6), etcd.Voter(False, 7)


@pytest.mark.parametrize(
    ("own", "others", "gone", "expected"),
    [
        (UP, [], "", YES),
        (UP, [UP], "", "needs 2 votes, and would have 1 without this VM."),
        (UP, [UP, UP], "", YES),
        (UP, [UP, None], "", "c is down or cut off"),
        (UP, [UP, BEHIND], "", "c is down or cut off"),
        (UP, [UP, LEADERLESS], "", "c is down or cut off"),
        (UP, [UP, UP], "b", "b is going too"),
        (UP, [UP, UP], "?", "vm9 is going too"),
        (UP, [UP, None], "b", "would have 0"),
        (UP, [UP, UP, UP, None], "e", YES),
        (UP, [UP, UP, UP, None], "b", "needs 3 votes"),
        (UP, [UP, None, None, None], "", "needs 3 votes"),
        (LEADERLESS, [UP, UP], "", YES),
        (LEADERLESS, [LEADERLESS, None], "", "electing"),
        (LEADERLESS, [None, None], "", "may hold writes"),
        (LEADERLESS, [LEADERLESS, None, None, None], "", YES),
        (LEADERLESS, [LEADERLESS, None, None, None], "b", "may hold writes"),
        (LEADERLESS, [etcd.Voter(False, 6), None, None, None], "", "may hold writes"),
    ],
)
def test_etcd(own, others, gone, expected):
    voters = dict(zip("bcde", others, strict=False))
    assert holds(verdict(etcd.judge, own, voters, going(gone)), expected)


def test_etcd_says_yes_exactly_when_a_majority_stays():
    for size in range(1, 6):
        names = "bcdef"[:size]
        for states in product((UP, None), repeat=size):
            voters = dict(zip(names, states, strict=True))
            for gone in (each for count in range(3) for each in combinations(names, count)):
                staying = [name for name in names if voters[name] and name not in gone]
                said = verdict(etcd.judge, UP, voters, going("".join(gone)))
                assert (said == YES) == (2 * len(staying) > size + 1), (voters, gone)


STRICT = {"synchronous_mode": "on", "synchronous_mode_strict": True}
STANDBY = {**STRICT, "standby_cluster": {"host": "main"}}
ANY_TWO = {"postgresql": {"parameters": {"synchronous_standby_names": "any 2 (*)"}}}
MB = 1024 * 1024


def sync_state(words):
    """As PostgreSQL has it, in a word such as pg:quorum."""
    return words.partition("pg:")[2].partition(" ")[0] or "async"


def patroni(own, gone="", config=None, expected=0, drained=False, **members):
    """Each member is described in a few words. "a" has the lease, unless it is "deposed"."""
    listing, statuses = {}, {}
    senders = [
        {"application_name": name.upper(), "state": "streaming", "sync_state": sync_state(words)}
        for name, words in members.items()
        if name != "a" and "idle" not in words
    ]
    for name, words in members.items():
        if "backup" in words:
            continue
        leads = name == "a" and "deposed" not in words
        role = "leader" if leads else "sync_standby" if "sync" in words.split() else "replica"
        tags = {word: True for word in words.split() if word.startswith("no")}
        tags |= {"sync_priority": 0} if "unranked" in words else {}
        listing[name] = {"role": role, "tags": tags}
        place = 9 * MB - 2 * MB * ("behind" in words)
        log = {"location" if leads else "replayed_location": place}
        if "down" not in words:
            statuses[name] = {"state": "running", "role": "master" if leads else "replica"}
            statuses[name] |= {"xlog": log, "cluster_unlocked": "unlocked" in words}
            statuses[name] |= {"replication": senders} if leads else {}
    stalled = [name for name, words in members.items() if "stalled" in words]
    view = patroni_view.replication(own, listing, statuses, config or {}, expected, stalled)
    return verdict(require_leader, view, going(gone), is_drained=drained)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (patroni("a", a=""), YES),
        (patroni("a", a="", expected=1, drained=True), YES),
        (patroni("a", a="", expected=2), "1 member is missing from the cluster"),
        (patroni("a", a="", b=""), YES),
        (patroni("a", a="", b="", drained=True), "leader again"),
        (patroni("a", a="", b="", c="down", expected=4), YES),
        (patroni("a", a="", b="down"), "b is down or cut off"),
        (patroni("a", a="", b="idle"), "b is not streaming"),
        (patroni("a", a="", b="stalled"), "b is not streaming"),
        (patroni("a", a="", b="behind"), "b is 2097152 bytes behind"),
        (patroni("a", a="", b="behind", config={"maximum_lag_on_failover": "16MB"}), YES),
        (patroni("a", a="", b="nofailover"), "b is tagged never to lead"),
        (patroni("a", a="", b="unlocked"), "b has lost the DCS"),
        (patroni("a", "b", a="", b=""), "b is going too"),
        (patroni("a", "?", a="", b=""), "vm9 is going too"),
        (patroni("a", "?", a="", b="", c=""), YES),
        (patroni("b", a="", b=""), YES),
        (patroni("b", "a", a="", b=""), "could take over as leader from a"),
        (patroni("b", "?", a="", b=""), "vm9 is going too"),
        (patroni("b", "a", a="", b="", c=""), YES),
        (patroni("b", "a", a="", b="nofailover"), YES),
        (patroni("b", a="down", b=""), "may hold writes"),
        (patroni("b", a="down", b="", c="behind"), "may hold writes"),
        (patroni("b", a="down", b="", c="nofailover"), "may hold writes"),
        (patroni("b", a="down", b="behind", c=""), YES),
        (patroni("b", "a", a="deposed", b=""), "may hold writes"),
        (patroni("a", a="", b="sync", c="", config=STRICT), YES),
        (patroni("a", a="", b="", c="", config=STRICT), "b is not a synchronous standby"),
        (patroni("a", a="", b="sync", config=STRICT), "would stop taking writes"),
        (patroni("a", a="", b="sync", config={"synchronous_mode": "quorum"}), YES),
        (patroni("b", a="", b="sync", c="", config=STRICT), YES),
        (patroni("b", a="", b="sync", c="idle", config=STRICT), "c is not replicating"),
        (patroni("b", a="", b="sync", c="nosync", config=STRICT), "synchronous_mode_strict"),
        (patroni("b", "c", a="", b="sync", c="", config=STRICT), "c is going too"),
        (patroni("c", "a", a="", b="sync", c="", config=STRICT), "would stop taking writes"),
        (patroni("c", a="", b="sync", c="idle", config=STRICT), YES),
        (patroni("c", a="down", b="sync", c="", config=STRICT), "needs this VM"),
        (patroni("b", a="", b="idle", config=STRICT), YES),
        (patroni("b", a="", b="", config={"synchronous_mode_strict": True}), YES),
        (patroni("b", a="", b="sync", c="unranked", config=STRICT), "synchronous_mode_strict"),
        (patroni("a", a="", b="", config=STANDBY), YES),
        (patroni("b", a="", b="", config=STANDBY), YES),
        (patroni("b", a="", b="sync", config={**STRICT, "standby_cluster": {}}), "would stop"),
        (patroni("b", a="", b="sync pg:sync", config={"synchronous_mode": True}), YES),
        (patroni("a", a="", b="pg:sync"), "synchronous_standby_names"),
        (patroni("b", a="", b="pg:sync", c=""), "synchronous_standby_names"),
        (patroni("c", a="", b="pg:sync", c=""), YES),
        (patroni("b", a="", b="pg:sync", c="pg:potential"), YES),
        (patroni("b", a="", b="pg:sync", c="pg:potential nosync"), YES),
        (patroni("b", a="", b="pg:sync", c="pg:potential stalled"), "would stop"),
        (patroni("b", a="", b="pg:sync", c="pg:sync"), "1 of the 2 replicas"),
        (patroni("b", a="", b="pg:sync", c="pg:potential backup"), YES),
        (patroni("b", a="", b="pg:quorum"), "would stop"),
        (patroni("b", a="", b="pg:quorum", c="pg:quorum"), YES),
        (patroni("b", a="", b="pg:quorum", c="pg:quorum", config=ANY_TWO), "1 of the 2 replicas"),
    ],
)
def test_patroni(said, expected):
    assert holds(said, expected)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (5, 5),
        ("5", 5),
        ("1MB", MB),
        ("1.5 kB", 1536),
        (1e3, 1000),
        ("30s", 30),
        (None, 7),
        ("x", 7),
    ],
)
def test_patronis_amounts_are_read_as_people_write_them(written, read):
    assert patroni_view.amount(written, 7) == read


def redis(own, gone="", needed=0, hidden=0, **servers):
    """Each server is described in a few words. "a" is Sentinel's master."""
    known = {f"{name}:1": {"flags": "slave"} for name in servers}
    infos = {
        f"{name}:1": {
            "run_id": name,
            "role": "master" if name == "a" else "slave",
            "master_replid": "other" if "diverged" in words else "one",
            "master_repl_offset": str(9 * MB - 2 * MB * ("behind" in words)),
            "master_link_status": "down" if "unlinked" in words or name == "a" else "up",
            "slave_priority": "0" if "never" in words else "100",
        }
        for name, words in servers.items()
        if "down" not in words
    }
    for number, name in enumerate(name for name in servers if name != "a"):
        lag = 9 if "silent" in servers[name] else 0
        infos.get("a:1", {})[f"slave{number}"] = f"ip={name},port=1,state=online,lag={lag}"
    count = len(servers) - 1 + hidden
    view = redis_view.replication(
        infos[f"{own}:1"], known, infos, "a:1", replica_count=count, needed=needed
    )
    leaving = Going(frozenset(f"{name}:1" for name in gone))
    return verdict(require_leader, view, leaving, is_drained=False)


@pytest.mark.parametrize(
    ("said", "expected"),
    [
        (redis("a", a=""), YES),
        (redis("a", a="", hidden=1), "1 member is missing"),
        (redis("a", a="", b=""), YES),
        (redis("a", a="", b="down"), "b:1 is down"),
        (redis("a", a="", b="unlinked"), "b:1 is not in sync"),
        (redis("a", a="", b="silent"), "b:1 is not in sync"),
        (redis("a", a="", b="never"), "replica-priority 0"),
        (redis("a", a="", b="behind"), "bytes behind"),
        (redis("a", "b", a="", b=""), "b:1 is going too"),
        (redis("a", a="", b="", needed=1), "min-replicas-to-write"),
        (redis("b", a="", b="", c="", needed=1), YES),
        (redis("b", a="", b="", c="silent", needed=1), "min-replicas-to-write"),
        (redis("b", a="down", b="", c=""), YES),
        (redis("b", a="down", b="", c="behind"), "may hold writes"),
        (redis("b", a="down", b="", c="diverged"), "may hold writes"),
    ],
)
def test_redis(said, expected):
    assert holds(said, expected)


@pytest.mark.parametrize(
    ("quorum", "others", "gone", "expected"),
    [
        (1, [], "", YES),
        (2, ["up", "up"], "", YES),
        (2, ["up", "dead"], "", "c is down"),
        (1, ["up", "dead"], "", "needs 2 votes"),
        (3, ["up", "up"], "", "needs 3 votes"),
        (2, ["up", "just died"], "", "c is down"),
        (2, ["up", "up"], "b", "b is going too"),
        (2, ["dead", "dead"], "", YES),
        (2, ["dead", "just back"], "", "needs 2 votes"),
    ],
)
def test_sentinels(quorum, others, gone, expected):
    states = dict(zip("bc", others, strict=False))
    flags = {"dead": "s_down,sentinel", "just back": "s_down,sentinel"}
    tables = {name: {"flags": flags.get(state, "sentinel")} for name, state in states.items()}
    answering = [name for name, state in states.items() if state in ("up", "just back")]
    master = {"name": "main", "quorum": str(quorum)}
    said = verdict(redis_view.require_sentinels, master, tables, answering, going(gone))
    assert holds(said, expected)


def unassigned(was_on="", delayed=False):
    info = {"details": f"node_left [{was_on}]", "delayed": delayed} if was_on else {}
    return {"state": "UNASSIGNED", "node": None, "unassigned_info": info}


def search(*copies, answering="abc", voters="abc", has_manager=True, role="data", active=None):
    """Node "a", with one shard. A copy is a node's letter, or `unassigned`."""
    shard = [{"state": "STARTED", "node": c} if isinstance(c, str) else c for c in copies]
    nodes = {name: {"roles": [role]} for name in answering}
    names = {name: name for name in "abc"}
    active_copies = {"logs": active} if active else {}
    return opensearch_view.Cluster(
        "a", has_manager, nodes, names, voters, [("logs", shard)], active_copies
    )


@pytest.mark.parametrize(
    ("cluster", "gone", "expected"),
    [
        (search("a", "b"), "", YES),
        (search("a", "b", answering="ab"), "", "c is down or cut off"),
        (search("a", "b", voters="abz"), "", "the node with id z is down"),
        (search("a", "b"), "c", "c is going too"),
        (search("a", "b", voters="bcd"), "c", YES),
        (search("a", "b", voters="bcd"), "b", "only working copy of shards of logs without b"),
        (search("a", "b", voters="bcd"), "?", "only working copy"),
        (search("a", "b", voters="bcd", answering="ac"), "", "only working copy"),
        (search("a", unassigned()), "", "only working copy"),
        (search("b", unassigned()), "", YES),
        (search("a", "b", active="all"), "", "wait_for_active_shards"),
        (search("a", "b", "c", active="2"), "", YES),
        (search(has_manager=False), "", "may hold writes"),
        (search(has_manager=False, role="cluster_manager"), "b", "may be needed to elect"),
        (search(has_manager=False, role="master", voters=""), "", "may be needed to elect"),
        (search(has_manager=False, role="ingest", voters="bcd"), "", YES),
        (search("a", "b", voters="a"), "", "needs 1 vote, and would have 0"),
        (search("b", "c", voters="a", role="cluster_manager"), "", "needs 1 vote"),
        (search("a", "b", voters="b"), "", YES),
        (search("a", {"state": "STARTED", "node": "b", "searchOnly": True}), "", "only working"),
    ],
)
def test_opensearch(cluster, gone, expected):
    assert holds(verdict(opensearch_view.judge, cluster, going(gone)), expected)


@pytest.mark.parametrize(
    ("cluster", "others_hold", "nodes"),
    [
        (search("a", unassigned()), True, [["b", "c"]]),
        (search("a", unassigned(), unassigned()), True, [["b", "c"]]),
        (search("b", unassigned()), False, []),
        (search("b", unassigned("a")), True, [["a"]]),
        (search("a", unassigned("c")), True, [["c"]]),
        (search("a", unassigned("z")), True, []),
        (search("a", unassigned("z", delayed=True)), False, []),
        (search("a", unassigned("z")), False, [["b", "c"]]),
    ],
)
def test_opensearch_places_only_the_replicas_that_it_waits_for(cluster, others_hold, nodes):
    found = opensearch_view.placements(cluster, others_hold=others_hold)
    assert [each for _, each in found] == nodes


@pytest.mark.parametrize("key", ["master_node", "cluster_manager_node"])
def test_opensearch_has_two_names_for_its_manager(key):
    assert opensearch_view.manager_in({key: "n1"}) == "n1"


WITH_DEVICE = """
Quorate:          Yes
Quorum:           2
Flags:            Quorate Qdevice

    Nodeid      Votes    Qdevice Name
         1          1    A,V,NMW a (local)
         2          1    A,V,NMW b
         0          {votes}            Qdevice{note}
"""
VOTING_DEVICE = WITH_DEVICE.format(votes=1, note="")
TWO_NODE = "Quorate: Yes\nQuorum: 1\n   1   1 a (local)\n   2   1 b\n"


@pytest.mark.parametrize(
    ("shown", "gone", "expected"),
    [
        (VOTING_DEVICE, "", YES),
        (VOTING_DEVICE.replace("A,V,NMW b", "NR b"), "", "Qdevice on b is down"),
        (VOTING_DEVICE.replace("A,V,NMW b", "A,NV,NMW b"), "", "Qdevice on b is down"),
        (VOTING_DEVICE.replace("A,V,NMW b", "NA,NV,NMW b"), "", "Qdevice on b is down"),
        (VOTING_DEVICE.replace("2          1    A,V,NMW b", ""), "", "b is down"),
        (WITH_DEVICE.format(votes=0, note=" (votes 1)"), "", "Qdevice is down"),
        (VOTING_DEVICE, "b", "b is going too"),
        (TWO_NODE, "", YES),
        (TWO_NODE.replace("   2   1 b", "2886729733   1 b"), "", YES),
        (TWO_NODE, "?", "needs 1 vote"),
        ("Quorate: Yes\nQuorum: 1\n   1   1 a (local)\n", "", "b is down"),
    ],
)
def test_corosync(shown, gone, expected):
    said = verdict(
        pacemaker_view.require_votes, pacemaker_view.read_quorum(shown), ["b"], going(gone)
    )
    assert holds(said, expected)


@pytest.mark.parametrize(
    ("with_us", "without_us", "gone", "expected"),
    [
        ("a", "b", "", YES),
        ("a", "", "", "would not move ip"),
        ("a", "a", "", "would not move ip"),
        ("a", "", "b", "would not move ip"),
        ("", "", "b", YES),
        ("b", "b", "b", YES),
    ],
)
def test_pacemakers_resources_keep_a_home(with_us, without_us, gone, expected):
    plans = ({"ip": set(with_us)}, {"ip": set(without_us)})
    assert holds(verdict(pacemaker_view.require_homes, *plans, "a", going(gone)), expected)
