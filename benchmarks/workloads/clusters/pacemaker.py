"""Pacemaker on Corosync, with its default token timeout and no fencing, running one service."""

import shutil
from collections.abc import Callable
from typing import Any, Final

from benchmarks.workloads import rig
from benchmarks.workloads.cluster import Cluster, Tally
from benchmarks.workloads.hosts import Host

_COROSYNC: Final = """
totem {{
    version: 2
    cluster_name: bench
}}
system {{
    sched_rr: no
    move_to_root_cgroup: no
    allow_knet_handle_fallback: yes
}}
logging {{
    to_stderr: yes
    to_syslog: no
}}
quorum {{
    provider: corosync_votequorum
}}
nodelist {{
{nodes}
}}
"""
_NODE: Final = "node {{\n name: {0.name}\n nodeid: {1}\n ring0_addr: {0.address}\n}}"
_CONFIGURATION: Final = """
<configuration>
  <crm_config><cluster_property_set id="options">
    <nvpair id="fencing" name="stonith-enabled" value="false"/>
    <nvpair id="quick-start" name="dc-deadtime" value="3s"/>
  </cluster_property_set></crm_config>
  <nodes/>
  <resources>
    <primitive id="service" class="ocf" provider="pacemaker" type="Dummy">
      <instance_attributes id="where">
        <nvpair id="state" name="state" value="/run/service"/>
      </instance_attributes>
      <operations><op id="watch" name="monitor" interval="10s"/></operations>
    </primitive>
  </resources>
  <constraints/>
  <rsc_defaults><meta_attributes id="defaults">
    <nvpair id="stay" name="resource-stickiness" value="100"/>
  </meta_attributes></rsc_defaults>
</configuration>
"""
_CIB: Final = (
    '<cib admin_epoch="0" epoch="1" num_updates="0" validate-with="pacemaker-3.7">{}<status/></cib>'
)
_AFTER_COROSYNC: Final = "until corosync-cfgtool -s >/dev/null 2>&1; do sleep 0.2; done"


class Pacemaker(Cluster):
    driver = "pacemaker"

    def install(self) -> None:
        nodes = "\n".join(_NODE.format(host, host.index + 1) for host in self.hosts)
        self._twice = 0
        for host in self.hosts:
            (host.own("/etc/corosync") / "corosync.conf").write_text(_COROSYNC.format(nodes=nodes))
            # Otherwise its sockets belong to the network, which the hosts share.
            host.add_to_etc("libqb/force-filesystem-sockets")
            host.own_tmp()
            host.own("/var/lib/corosync")
            host.own("/var/log").chmod(0o777)
            state = host.own("/var/lib/pacemaker")
            for part in ("cib", "cores", "pengine", "blackbox"):
                (state / part).mkdir()
            (state / "cib/cib.xml").write_text(_CIB.format(_CONFIGURATION))
            for path in state.rglob("*"):
                shutil.chown(path, "hacluster", "haclient")
            corosync = ["/usr/sbin/corosync", "-f"]
            pacemaker = ["sh", "-c", f"{_AFTER_COROSYNC}; exec /usr/sbin/pacemakerd"]
            # Its daemons must see the process ids of their clients.
            host.boots_with(corosync, pacemaker, own_pids=False)

    def settings(self, host: Host) -> dict[str, Any]:
        return {}

    def is_up(self) -> bool:
        status = self.hosts[0].run("crm_mon", "--output-as=xml")
        online = status.count('online="true"') == len(self.hosts)
        return online and 'pending="true"' not in status and len(self.serving()) == 1

    def prepare(self) -> None:
        settled = ("sh", "-c", "crm_resource --wait --timeout=10s && echo settled")
        rig.wait_until(lambda: self.hosts[0].run(*settled), "the cluster has settled")

    def serving(self) -> list[Host]:
        """Judged by the resource's own file, and not by what Pacemaker says."""
        return [h for h in self.hosts if h.is_running and (h.own("/run") / "service").exists()]

    def leader(self) -> Host | None:
        return next(iter(self.serving()), None)

    def clients(self) -> list[Callable[[int], bool | None]]:
        def look(number: int) -> bool:
            serving = self.serving()
            self._twice += len(serving) > 1
            return bool(serving)

        return [look]

    def harm(self) -> Tally:
        return {"seen running twice": self._twice}
