"""A Pacemaker node. Standby moves its resources, and leaves it voting in Corosync.

Pacemaker reads `standby` in any letter case, and its tools write "on" or "true". So this driver
marks its own standby with an unusual spelling, and never lifts a standby that a person has set.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from forewarn_agent.workloads import pacemaker_view as view
from forewarn_agent.workloads.base import Driver, Failed, listed, require, run, wait_for
from forewarn_agent.workloads.occasion import Going
from forewarn_agent.workloads.presence import is_running
from forewarn_agent.workloads.sparing import once_settled

DRAINED: Final = "YES"
BRACED: Final = "Yes"
# Tells this VM's own standby from one that it inherited with the node's name.
STOOD_BY: Final = Path("/var/lib/pacemaker/stood-by-forewarn")
SAVED_CIB: Final = Path("/var/lib/pacemaker/cib/cib.xml")
JOIN_S: Final = 120
SETTLE_S: Final = 30
POLL_S: Final = 0.5
QUERY_S: Final = 5
_NOBODY: Final = Going()
_PLACES: Final = {"forever": "configuration/nodes/node", "reboot": "status/node_state"}


class Pacemaker(Driver):
    def is_stopped(self) -> bool:
        """Pacemaker stops its resources before it ends, but only those that it manages."""
        if is_running(r"pacemakerd|pacemaker-\w+"):
            return False
        with suppress(FileNotFoundError):
            unknown = "Pacemaker is stopped, and may have left unmanaged resources running."
            require(not view.has_unmanaged(fromstring(SAVED_CIB.read_bytes())), unknown)
        return True

    def drain(self) -> str:
        if not self._others():
            return f"{self._node} is the cluster's only node, so nothing can move."
        return self._stand_by(DRAINED)

    def recover(self) -> str:
        return self._lift(DRAINED)

    def brace(self) -> str:
        shown = run("corosync-cmapctl", "-g", "runtime.config.totem.token")
        token_s = int(shown.split()[-1]) / 1000
        if self.occasion.duration_s < token_s:
            return (
                f"Moved nothing: Corosync waits {token_s:g} s for a node, which is longer than "
                "the Freeze."
            )
        status = _status()
        # An idle node stays, or a Freeze of every node would leave the resources nowhere to run.
        if not self._own_work(status):
            return "Nothing that could move runs here."
        nodes = (each.attrib for each in status.iterfind("nodes/node[@online='true']"))
        peers = {each["name"]: () for each in nodes if each["name"] != self._node}
        require(
            self.occasion.successors(peers, bracing=True),
            "No other node can take over: each is out, or has an event that is due no later than "
            "this Freeze.",
        )
        return self._stand_by(BRACED)

    def unbrace(self) -> str:
        return self._lift(BRACED)

    def leader(self) -> None:
        """The node with the first promoted resource, or else with the first that runs only once."""
        work = view.work_in(_status())
        first = min(work, key=lambda name: not name.endswith(" (promoted)"), default="")
        require(self._node in work.get(first, ()), "This node is not the leader.")

    def health(self) -> None:
        require(self._own(_status()).get("online") == "true", f"{self._node} is not online.")

    def ready(self) -> None:
        """A new VM runs no `recover`, but may have taken the name of one that was deleted."""
        self.health()
        for mark in {DRAINED, BRACED} & set(self._standby().values()):
            if not self.has_signed(STOOD_BY):
                self._lift(mark)
        self._require_usable()

    def can_spare(self) -> None:
        once_settled(self._require_spare)

    def members(self) -> dict[str, list[str]]:
        """Corosync's node list has the nodes that are down, and works without Pacemaker."""
        try:
            shown = run("corosync-cmapctl", "nodelist.", timeout_s=QUERY_S)
        except Failed:
            if is_running("corosync"):
                raise
            return {}
        nodes: dict[str, dict[str, str]] = {}
        for number, key, value in re.findall(r"node\.(\d+)\.(\w+) \(\w+\) = (.*)", shown):
            nodes.setdefault(number, {})[key] = value
        own = re.search(r"local_node_pos \(\w+\) = (\d+)", shown)
        nodes.pop(own[1] if own else "", None)
        return {
            node.get("name") or node["ring0_addr"]: [v for k, v in node.items() if "_addr" in k]
            for node in nodes.values()
        }

    def _require_spare(self) -> None:
        others = self.members()
        self.require_group(others)
        is_quorate = True
        if others:
            # Status 2 means that there is no quorum.
            shown = run("corosync-quorumtool", "-s", timeout_s=QUERY_S, good=(0, 2))
            quorum = view.read_quorum(shown)
            if is_quorate := quorum.is_quorate:
                # Corosync may call a node by its address or with its domain.
                known = {name: others.get(name, []) for name in (*others, *quorum.votes)}
                view.require_votes(quorum, others, self.occasion.going("pacemaker", known))
        if self.is_stopped() or not (nodes := self._others()):
            return
        status = _status()
        if not is_quorate:
            has_data = status.find("resources//clone[@multi_state='true']") is not None
            unknown = "The cluster has no quorum, and this node may hold writes that others lack."
            require(not has_data and not self._own_work(status), unknown)
            return
        going = self.occasion.going("pacemaker", {name: others.get(name, []) for name in nodes})
        self._rehearse(going)
        if going.unmatched and view.work_in(status):
            online = [name for name, facts in nodes.items() if view.can_work(facts)]
            crowded = f"No node is sure to stay, since {listed(going.among(nodes))} may go too."
            require(going.spares(online) > 0, crowded)

    def _others(self) -> dict[str, dict[str, str]]:
        nodes = (each.attrib for each in _status().iterfind("nodes/node"))
        return {each["name"]: each for each in nodes if each["name"] != self._node}

    def check(self) -> str:
        self.health()
        self._require_usable()
        if not self._others():
            return f"{self._node} is online, and is the cluster's only node."
        self._rehearse()
        return f"{self._node} is online, and all that it runs could move."

    def _require_usable(self) -> None:
        require(run("crm_node", "--quorum").strip() == "1", "The cluster has no quorum.")
        is_back = not {DRAINED, BRACED} & set(self._standby().values())
        require(is_back, f"{self._node} is still in Forewarn's standby.")
        _settle(SETTLE_S)

    def _stand_by(self, mark: str) -> str:
        # With no time left, an orderly stop is better than a power cut.
        is_late = self.occasion.is_forced or self.occasion.type in ("Preempt", "Shutdown")
        if mark == BRACED or not is_late:
            self._rehearse()
        self.sign(STOOD_BY)
        moving = self._own_work(_status())
        values = self._standby()
        # A drain takes over a brace's standby, so that `unbrace` leaves it.
        free = [each for each, value in values.items() if not view.is_on(value) or value == BRACED]
        if values.get("reboot", mark) != mark and "reboot" not in free:
            # A person's transient standby. Ours would outlast the reboot that ends it.
            free = []
        for lifetime in free:
            self._write(lifetime, f"--update={mark}")
        wait_for(self._require_empty, self.patience_s, POLL_S)
        _settle(self.patience_s)
        work = view.work_in(_status())
        if stranded := [name for name in moving if not work.get(name)]:
            if not is_late:
                self._lift(mark)
            raise Failed(f"No other node started {listed(stranded)}.")
        whose = (
            "standby" if mark in self._standby().values() else "a standby that Forewarn did not set"
        )
        moves = listed(f"{name} to {listed(work[name])}" for name in moving)
        return f"Nothing runs on {self._node}, which is in {whose}." + f" Moved {moves}." * bool(
            moves
        )

    def _lift(self, mark: str) -> str:
        wait_for(self.health, min(JOIN_S, self.patience_s), POLL_S)
        ours = [lifetime for lifetime, value in self._standby().items() if value == mark]
        for lifetime in ours:
            # A transient value was only ever written over one that said off.
            self._write(lifetime, "--update=off" if lifetime == "reboot" else "--delete")
        stands = f"{self._node} is still in standby."
        wait_for(lambda: require(mark not in self._standby().values(), stands), SETTLE_S, POLL_S)
        return f"Took {self._node} out of standby." if ours else "Left standby as it was."

    def _rehearse(self, going: Going = _NOBODY) -> None:
        """Asks the scheduler what a standby would do, so that none stops a service."""
        cib = run("cibadmin", "--query")
        with_us = _plan(cib, going.members) if going.members else view.work_in(_status())
        view.require_homes(with_us, _plan(cib, {*going.members, self._node}), self._node, going)

    def _own_work(self, status: Element) -> list[str]:
        return [name for name, nodes in view.work_in(status).items() if self._node in nodes]

    def _require_empty(self) -> None:
        resources = _status().iterfind("resources//resource")
        left = {each.attrib["id"] for each in resources if self._node in view.nodes_of(each)}
        require(not left, f"{listed(left)} still run on {self._node}.")

    def _standby(self) -> dict[str, str]:
        """By lifetime. A transient value, where there is one, overrides the lasting one."""
        values = {"forever": ""}
        for lifetime, holder in self._holders(fromstring(run("cibadmin", "--query"))).items():
            for pair in holder.iterfind(".//nvpair[@name='standby']"):
                values[lifetime] = pair.get("value", "")
        return values

    def _holders(self, cib: Element) -> dict[str, Element]:
        found = {
            lifetime: each
            for lifetime, path in _PLACES.items()
            for each in cib.iterfind(path)
            if each.get("uname") == self._node
        }
        require("forever" in found, f"The cluster does not know {self._node}.")
        return found

    def _write(self, lifetime: str, change: str) -> None:
        where = (f"--node={self._node}", f"--lifetime={lifetime}")
        run("crm_attribute", *where, "--name=standby", change)

    def _own(self, status: Element) -> dict[str, str]:
        nodes = status.iterfind("nodes/node")
        return next((each.attrib for each in nodes if each.get("name") == self._node), {})

    @cached_property
    def _node(self) -> str:
        return run("crm_node", "--name").strip()


def _status() -> Element:
    return fromstring(run("crm_mon", "--output-as=xml", "--inactive"))


def _plan(cib_text: str, in_standby: Collection[str]) -> view.Work:
    """Where the scheduler would run each resource, with these nodes in standby."""
    cib = fromstring(cib_text)
    for lifetime, path in _PLACES.items():
        for number, holder in enumerate(cib.iterfind(path)):
            if holder.get("uname") not in in_standby:
                continue
            for pair in holder.iterfind(".//nvpair[@name='standby']"):
                pair.set("value", "on")
            if lifetime == "forever":
                values = SubElement(holder, "instance_attributes", id=f"rehearsal{number}")
                SubElement(values, "nvpair", id=f"standby{number}", name="standby", value="on")
    command = ("crm_simulate", "--xml-pipe", "--simulate", "--output-as=xml")
    outcome = fromstring(run(*command, given=tostring(cib, encoding="unicode")))
    return view.work_in(next(outcome.iter("revised_cluster_status"), outcome))


def _settle(limit_s: float) -> None:
    with suppress(Failed):
        run("crm_resource", "--wait", f"--timeout={limit_s:.0f}s", timeout_s=limit_s + 1)
        return
    raise Failed(f"The cluster has not settled within {limit_s:.0f} s.")


DRIVER: Final = Pacemaker
