"""An OpenSearch or Elasticsearch node.

Each drained node leaves its name in the cluster's settings, and the last one back lifts the hold.
"""

import re
import time
from contextlib import suppress
from functools import cached_property
from typing import Any, Final

from forewarn_agent.workloads.access import Http, basic_authorization
from forewarn_agent.workloads.base import Driver, Failed, listed, require, wait_for
from forewarn_agent.workloads.presence import is_down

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
_SERVING: Final = ("STARTED", "RELOCATING")


class OpenSearch(Driver):
    def is_stopped(self) -> bool:
        return is_down(self.settings["url"], "java", r".*org\.(open|elastic)search\.bootstrap\.")

    def drain(self) -> str:
        # With no time to wait, holding and flushing still shorten the way back.
        is_late = self.occasion.is_forced or self.occasion.type in ("Preempt", "Shutdown")
        if not is_late:
            limit_s = min(SLOW_CALL_S, self.occasion.seconds_left / 2, self.patience_s / 2)
            wait_for(self._require_other_copies, limit_s, POLL_S)
        if self.occasion.ends_vm:
            self._release(self._mark)
            done = "This node is not coming back, so its shards are left to be rebuilt"
        else:
            done = self._hold()
        # A shard that cannot be flushed only recovers more slowly.
        self._local.call("POST", "/_flush", timeout_s=SLOW_CALL_S)
        self._require_other_copies()
        return f"{done}. Each of its shards has a copy elsewhere."

    def recover(self) -> str:
        """Only once the node has joined, or its shards would be copied elsewhere after all."""
        wait_for(self._require_joined, min(JOIN_S, self.patience_s), POLL_S)
        return self._release(self._mark)

    def leader(self) -> None:
        require(self._manager() == self._node[0], "This node does not manage the cluster.")

    def health(self) -> None:
        """Deleting a VM shuts it down, and no `recover` follows. So the manager ends old holds."""
        self._require_joined()
        with suppress(Failed):
            if self._manager() == self._node[0] and _lapsed(self._settings()[1]):
                self._release()

    def ready(self) -> None:
        self._require_joined()
        own = self._node[0]
        missing = {
            index
            for index, copies in self._shards()
            for copy in copies
            if (copy["state"] == "INITIALIZING" and copy["node"] == own)
            or (copy["state"] == "UNASSIGNED" and own in copy["unassigned_info"].get("details", ""))
            or (copy["primary"] and copy["state"] not in _SERVING and _has_data(copy))
        }
        require(not missing, f"Shards of {listed(missing)} are not back.")

    def check(self) -> str:
        self.ready()
        self._settings()
        self._require_other_copies()
        return f"{self._node[1]} is in the cluster, and each of its shards has a copy elsewhere."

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
        require(is_held, f"{ALLOCATION} was changed again at once.")
        return "Held back allocation, and flushed"

    def _release(self, *marks: str) -> str:
        layer, values = self._settings()
        if over := [mark for mark in (*marks, *_lapsed(values)) if mark in values]:
            self._put(layer, dict.fromkeys(over))
            layer, values = self._settings()
        if holders := _holders(values):
            return f"Allocation stays held for {listed(holders)}."
        if WAS not in values:
            return "There was no hold to lift."
        was = None if values[WAS] == UNSET else values[WAS]
        is_ours = values.get(ALLOCATION) == HELD
        self._put(layer, {WAS: None, **({ALLOCATION: was} if is_ours else {})})
        # Settings have no compare-and-swap, and another node may have drained just now.
        if is_ours and _holders(self._settings()[1]):
            self._put(layer, {ALLOCATION: HELD, WAS: values[WAS]})
        return (
            "Lifted the hold on allocation." if is_ours else "Left allocation as a person set it."
        )

    def _require_joined(self) -> None:
        require(self._manager(), "This node has not joined a cluster.")

    def _require_other_copies(self) -> None:
        alone = {
            index
            for index, copies in self._shards()
            if {copy["node"] for copy in copies if copy["state"] in _SERVING} == {self._node[0]}
        }
        require(not alone, f"This node has the only working copy of shards of {listed(alone)}.")

    def _manager(self) -> Any:
        return self._local.ask("GET", "/_cluster/state/master_node?local=true").get("master_node")

    def _shards(self) -> list[tuple[str, list[Any]]]:
        state = self._local.ask("GET", "/_cluster/state/routing_table", timeout_s=SLOW_CALL_S)
        indices = state["routing_table"]["indices"].items()
        return [(name, copies) for name, index in indices for copies in index["shards"].values()]

    def _settings(self) -> tuple[str, dict[str, str]]:
        """The layer that is in effect, and its values. A transient setting hides the other."""
        layers = self._local.ask("GET", "/_cluster/settings?flat_settings=true")
        layer = "transient" if {ALLOCATION, WAS} & set(layers["transient"]) else "persistent"
        return layer, layers[layer]

    def _put(self, layer: str, values: dict[str, Any]) -> None:
        self._local.ask("PUT", "/_cluster/settings", {layer: values}, SLOW_CALL_S)

    @property
    def _mark(self) -> str:
        # By name, since a reimaged node has a new id.
        return HOLDER + re.sub(r"[^-\w]", "_", self._node[1], flags=re.ASCII)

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


def _holders(values: dict[str, str]) -> list[str]:
    return [key.removeprefix(HOLDER) for key in values if key.startswith(HOLDER)]


def _lapsed(values: dict[str, str]) -> list[str]:
    return [key for key in values if key.startswith(HOLDER) and float(values[key]) < time.time()]


def _has_data(copy: Any) -> bool:
    """After the whole cluster has restarted, nothing says whose a waiting shard is."""
    return bool(copy.get("unassigned_info", {}).get("reason") == "CLUSTER_RECOVERED")


DRIVER: Final = OpenSearch
