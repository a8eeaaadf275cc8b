"""An OpenSearch or Elasticsearch node.

A drain pauses replica allocation, which this module calls a hold. Each drained node leaves its
name in the cluster's settings, and the last node to come back lifts the hold.
"""

import re
import time
from contextlib import suppress
from functools import cached_property
from typing import Any, Final

from forewarn_agent.workloads import opensearch_view as view
from forewarn_agent.workloads.access import PEER_TIMEOUT_S, Http, basic_authorization
from forewarn_agent.workloads.base import Driver, Failed, listed, require, wait_for
from forewarn_agent.workloads.presence import is_down
from forewarn_agent.workloads.sparing import once_settled

ALLOCATION: Final = "cluster.routing.allocation.enable"
HELD: Final = "primaries"
HOLDER: Final = "cluster.metadata.forewarn.held_for."
# What the setting was before the hold.
WAS: Final = "cluster.metadata.forewarn.allocation_was"
UNSET: Final = "unset"
# After this, the hold of a node that has not come back is lifted.
HOLD_S: Final = 3600
SLOW_CALL_S: Final = 60
JOIN_S: Final = 120
POLL_S: Final = 1
# OpenSearch has deprecated the first name, and Elasticsearch ignores the second.
_MANAGER: Final = "master_node,cluster_manager_node"
_ACTIVE_COPIES: Final = "settings.index.write.wait_for_active_shards"
_NODES: Final = "nodes.*.name,nodes.*.transport_address"
_STATE: Final = (
    f"/_cluster/state/{_MANAGER},nodes,routing_table,metadata?local=true&filter_path={_MANAGER},"
    f"{_NODES},routing_table,"
    f"metadata.cluster_coordination.last_committed_config,metadata.indices.*.{_ACTIVE_COPIES}"
)
# Each node is asked now, over the cluster's own connections.
_ANSWERING: Final = (
    f"/_nodes/_all/os?timeout={PEER_TIMEOUT_S}s"
    "&filter_path=nodes.*.name,nodes.*.roles,nodes.*.host,nodes.*.ip"
)


class OpenSearch(Driver):
    def is_stopped(self) -> bool:
        return is_down(self.settings["url"], "java", r".*org\.(open|elastic)search\.bootstrap\.")

    def drain(self) -> str:
        if self._is_single(self._survey()[0]):
            self._local.call("POST", "/_flush", timeout_s=SLOW_CALL_S)
            return "Flushed. This node is the cluster's only one."
        # With no time to wait, holding and flushing still shorten the way back.
        is_late = self.occasion.is_forced or self.occasion.type in ("Preempt", "Shutdown")
        limit_s = min(SLOW_CALL_S, self.occasion.seconds_left / 3, self.patience_s / 3)
        if not is_late:
            wait_for(self._obtain_other_copies, limit_s, POLL_S)
        if self.occasion.ends_vm:
            self._release(self._mark)
            done = "This node is not coming back, so its shards are left to be rebuilt"
        else:
            done = self._hold()
        # A shard that cannot be flushed only recovers more slowly.
        self._local.call("POST", "/_flush", timeout_s=SLOW_CALL_S)
        # An index may have been made meanwhile.
        wait_for(self._obtain_other_copies, 0 if is_late else limit_s, POLL_S)
        return f"{done}. Each of its shards has a copy elsewhere."

    def recover(self) -> str:
        """Only once the node has joined, or its shards would be copied elsewhere after all."""
        wait_for(self._require_joined, min(JOIN_S, self.patience_s), POLL_S)
        return self._release(self._mark)

    def leader(self) -> None:
        require(self._manager() == self._node[0], "This node is not the cluster manager.")

    def health(self) -> None:
        """Deleting a VM shuts it down, and no `recover` follows. So the manager ends old holds."""
        self._require_joined()
        with suppress(Failed):
            if self._manager() == self._node[0] and _lapsed(self._settings()[1]):
                self._release()

    def ready(self) -> None:
        self._require_joined()
        self._place_replicas()
        self._require_shards_back()

    def _require_shards_back(self) -> None:
        own = self._node[0]
        missing = {
            index
            for index, copies in self._shards()
            for copy in copies
            if (copy["state"] == "INITIALIZING" and copy["node"] == own)
            or (copy["state"] == "UNASSIGNED" and own in copy["unassigned_info"].get("details", ""))
            or (copy["primary"] and copy["state"] not in view.SERVING and _has_data(copy))
        }
        require(not missing, f"Shards of {listed(missing)} are not back.")

    def can_spare(self) -> None:
        once_settled(self._require_spare)

    def members(self) -> dict[str, list[str]]:
        state = self._local.ask("GET", f"/_cluster/state/nodes?local=true&filter_path={_NODES}")
        others = (node for key, node in state["nodes"].items() if key != self._node[0])
        return {node["name"]: [_address(node)] for node in others}

    def check(self) -> str:
        self._require_joined()
        self._require_shards_back()
        self._settings()
        if self._is_single(self._survey()[0]):
            return f"{self._node[1]} is the cluster's only node."
        self._require_other_copies()
        return f"{self._node[1]} is in the cluster, and each of its shards has a copy elsewhere."

    def _require_spare(self) -> None:
        if self.is_stopped():
            return
        cluster, hosts = self._survey()
        own_hosts = hosts.pop(cluster.name_of(cluster.own), [])
        self.require_group(hosts)
        if self._is_single(cluster):
            return
        try:
            view.judge(cluster, self.occasion.going("opensearch", hosts, own_hosts))
        except Failed:
            if cluster.has_manager:
                with suppress(Failed):
                    self._place_replicas(cluster)
            raise

    def _is_single(self, cluster: view.Cluster) -> bool:
        """A data node that has left is on no list, so the group's count must agree."""
        return cluster.is_single and self.occasion.driver_counts.get("opensearch", 0) <= 1

    def _survey(self) -> tuple[view.Cluster, dict[str, list[str]]]:
        """The cluster, and the hosts of each node by its name."""
        state = self._local.ask("GET", _STATE)
        nodes, metadata = self._local.ask("GET", _ANSWERING)["nodes"], state.get("metadata", {})
        listing = state.get("nodes", {})
        taken = [node["name"] for node in listing.values()]
        names, hosts = {}, {}
        for key, node in listing.items():
            # Nodes that were made from one image may share a name.
            names[key] = node["name"] + f" ({key})" * (taken.count(node["name"]) > 1)
            address = _address(node)
            hosts[names[key]] = sorted({address, nodes.get(key, {}).get("host", address)})
        cluster = view.Cluster(
            own=self._node[0],
            has_manager=bool(view.manager_in(state)),
            nodes=nodes,
            names=names,
            voters=metadata.get("cluster_coordination", {}).get("last_committed_config", ()),
            shards=_shards_in(state),
            active_copies={
                name: str(index["settings"]["index"]["write"]["wait_for_active_shards"])
                for name, index in metadata.get("indices", {}).items()
            },
        )
        return cluster, hosts

    def _place_replicas(self, cluster: view.Cluster | None = None) -> None:
        """Our own hold must not keep back a copy that we wait for. A reroute ignores the hold."""
        values = self._settings()[1]
        if WAS not in values or values.get(ALLOCATION) != HELD:
            return
        cluster = cluster or self._survey()[0]
        others = {HOLDER + name for name in _holders(values)} - {self._mark}
        for copy, nodes in view.placements(cluster, others_hold=bool(others)):
            # A node that has drained is about to go down.
            for node in sorted(nodes, key=lambda each: _mark_of(cluster.name_of(each)) in others):
                order = {"index": copy["index"], "shard": copy["shard"], "node": node}
                commands = {"commands": [{"allocate_replica": order}]}
                # The cluster's other rules, such as zones and disk space, may refuse a node.
                with suppress(Failed):
                    self._local.ask("POST", "/_cluster/reroute?filter_path=acknowledged", commands)
                    break

    def _obtain_other_copies(self) -> None:
        self._place_replicas()
        self._require_other_copies()

    def _hold(self) -> str:
        layer, values = self._settings()
        now, until = values.get(ALLOCATION, UNSET), str(int(time.time() + HOLD_S))
        if now.lower() in (UNSET, "all"):
            self._put(layer, {ALLOCATION: HELD, WAS: now, self._mark: until})
        elif WAS in values:
            self._put(layer, {self._mark: until})
        else:
            return f"Flushed, and left allocation at {now}, as a person set it"
        is_held = self._settings()[1].get(ALLOCATION, UNSET).lower() not in (UNSET, "all")
        require(
            is_held, f"{ALLOCATION} was changed by something else just after the driver had set it."
        )
        return "Paused replica allocation, and flushed"

    def _release(self, *marks: str) -> str:
        layer, values = self._settings()
        if over := [mark for mark in (*marks, *_lapsed(values)) if mark in values]:
            self._put(layer, dict.fromkeys(over))
            layer, values = self._settings()
        if holders := _holders(values):
            return f"Replica allocation stays paused for {listed(holders)}."
        if WAS not in values:
            return "Forewarn had not paused replica allocation."
        was = None if values[WAS] == UNSET else values[WAS]
        is_ours = values.get(ALLOCATION) == HELD
        self._put(layer, {WAS: None, **({ALLOCATION: was} if is_ours else {})})
        # Settings have no compare-and-swap, and another node may have drained just now.
        if is_ours and _holders(self._settings()[1]):
            self._put(layer, {ALLOCATION: HELD, WAS: values[WAS]})
        return "Resumed replica allocation." if is_ours else "Left allocation as a person set it."

    def _require_joined(self) -> None:
        require(self._manager(), "This node has not joined a cluster.")

    def _require_other_copies(self) -> None:
        alone = {
            index for index, copies in self._shards() if view.homes_of(copies) == {self._node[0]}
        }
        require(not alone, f"This node has the only working copy of shards of {listed(alone)}.")

    def _manager(self) -> Any:
        return view.manager_in(self._local.ask("GET", f"/_cluster/state/{_MANAGER}?local=true"))

    def _shards(self) -> list[tuple[str, list[Any]]]:
        state = self._local.ask("GET", "/_cluster/state/routing_table", timeout_s=SLOW_CALL_S)
        return _shards_in(state)

    def _settings(self) -> tuple[str, dict[str, str]]:
        """The layer that is in effect, and its values. A transient setting hides the other."""
        layers = self._local.ask("GET", "/_cluster/settings?flat_settings=true")
        layer = "transient" if {ALLOCATION, WAS} & set(layers["transient"]) else "persistent"
        return layer, layers[layer]

    def _put(self, layer: str, values: dict[str, Any]) -> None:
        self._local.ask("PUT", "/_cluster/settings", {layer: values}, SLOW_CALL_S)

    @property
    def _mark(self) -> str:
        return _mark_of(self._node[1])

    @cached_property
    def _node(self) -> tuple[str, str]:
        """This node's id and name."""
        nodes = self._local.ask("GET", "/_nodes/_local?filter_path=nodes.*.name").get("nodes")
        require(nodes, "This node has not started.")
        ((node_id, node),) = nodes.items()
        return node_id, node["name"]

    @cached_property
    def _local(self) -> Http:
        return Http(self.settings["url"], self.settings, basic_authorization(self.settings))


def _address(node: Any) -> str:
    return str(node["transport_address"].rpartition(":")[0].strip("[]"))


def _mark_of(name: str) -> str:
    """By name, since a reimaged node has a new id."""
    return HOLDER + re.sub(r"[^-\w]", "_", name, flags=re.ASCII)


def _shards_in(state: Any) -> list[tuple[str, list[Any]]]:
    indices = state.get("routing_table", {}).get("indices", {}).items()
    return [(name, copies) for name, index in indices for copies in index["shards"].values()]


def _holders(values: dict[str, str]) -> list[str]:
    return [key.removeprefix(HOLDER) for key in values if key.startswith(HOLDER)]


def _lapsed(values: dict[str, str]) -> list[str]:
    return [key for key in values if key.startswith(HOLDER) and float(values[key]) < time.time()]


def _has_data(copy: Any) -> bool:
    """After the whole cluster has restarted, nothing says whose a waiting shard is."""
    return bool(copy.get("unassigned_info", {}).get("reason") == "CLUSTER_RECOVERED")


DRIVER: Final = OpenSearch
