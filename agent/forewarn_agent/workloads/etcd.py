"""An etcd member. It is never stopped: a voter that leaves early only costs quorum."""

from contextlib import suppress
from functools import cached_property
from typing import Any, Final

from forewarn_agent.workloads.access import (
    CALL_TIMEOUT_S,
    PEER_TIMEOUT_S,
    Http,
    host_of,
    secret,
)
from forewarn_agent.workloads.base import Driver, Failed, listed, require, wait_for
from forewarn_agent.workloads.presence import is_down

# etcd abandons a transfer that takes an election's time, and refuses writes meanwhile.
MAX_LAG_ENTRIES: Final = 1000
MOVE_S: Final = 10
_STATUS: Final = "/v3/maintenance/status"


class Etcd(Driver):
    def is_stopped(self) -> bool:
        return is_down(self.settings["url"], "etcd")

    def drain(self) -> str:
        return self._step_down(bracing=False)

    def brace(self) -> str:
        return self._step_down(bracing=True)

    def leader(self) -> None:
        require(_leads(self._status()), "This member does not lead.")

    def health(self) -> None:
        require(self._status().get("leader"), "This member knows no leader.")

    def ready(self) -> None:
        """etcd's own check goes through Raft, so it passes only on a member that has caught up."""
        require(not self._status().get("isLearner"), "This member is a learner, and has no vote.")
        answer = self._local.ask("GET", "/health")
        require(answer.get("health") == "true", "This member has not caught up.")

    def check(self) -> str:
        self.ready()
        voters = self._other_voters()
        for member in voters.values():
            self._status(member)
        return f"This member has caught up, and reaches {listed(voters) or 'no other voter'}."

    def _step_down(self, *, bracing: bool) -> str:
        own = self._status()
        if not _leads(own):
            return "This member does not lead, and goes on voting."
        voters = self._other_voters()
        if not voters:
            return "This member is the only voter."
        fit = {}
        for name, member in voters.items():
            urls = (*member["clientURLs"], *member["peerURLs"])
            if self.occasion.successors({name: map(host_of, urls)}, bracing=bracing):
                with suppress(Failed):
                    applied = int(self._status(member).get("raftAppliedIndex", 0))
                    if int(own["raftIndex"]) - applied <= MAX_LAG_ENTRIES:
                        fit[name] = [host_of(url) for url in urls]
        best = self.occasion.successors(fit, bracing=bracing)
        require(best, f"None of {listed(voters)} is caught up and free to take the lead.")
        target = {"targetID": voters[best[0]]["ID"]}
        self._local.ask("POST", "/v3/maintenance/transfer-leadership", target, MOVE_S)
        moved = f"{best[0]} has not taken the lead."
        wait_for(lambda: require(_leads(self._status(voters[best[0]])), moved), MOVE_S)
        return f"Moved the lead to {best[0]}."

    def _other_voters(self) -> dict[str, Any]:
        answer = self._local.ask("POST", "/v3/cluster/member/list", {})
        # A member that has never started has no name.
        return {
            member["name"]: member
            for member in answer["members"]
            if member["ID"] != answer["header"]["member_id"]
            and member.get("clientURLs")
            and not member.get("isLearner")
        }

    def _status(self, member: Any = None) -> Any:
        if member is None:
            return self._local.ask("POST", _STATUS, {})
        # A member may also advertise localhost, where this one would answer for it.
        failure = Failed(f"Another member answers at each client URL of {member['name']}.")
        for url in member["clientURLs"]:
            try:
                status = self._server(url, PEER_TIMEOUT_S).ask("POST", _STATUS, {})
                if status["header"]["member_id"] == member["ID"]:
                    return status
            except Failed as unanswered:
                failure = unanswered
        raise failure

    @cached_property
    def _local(self) -> Http:
        return self._server(self.settings["url"], CALL_TIMEOUT_S)

    def _server(self, url: str, timeout_s: float) -> Http:
        return Http(url, self.settings, self._token, timeout_s)

    @cached_property
    def _token(self) -> str:
        if "password_file" not in self.settings:
            return ""
        login = {"name": self.settings["user"], "password": secret(self.settings["password_file"])}
        server = Http(self.settings["url"], self.settings)
        return str(server.ask("POST", "/v3/auth/authenticate", login)["token"])


def _leads(status: Any) -> bool:
    return bool(status.get("leader") == status["header"]["member_id"])


DRIVER: Final = Etcd
