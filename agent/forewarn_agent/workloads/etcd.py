"""An etcd member. It is never stopped: a voter that leaves early only costs quorum."""

import re
from collections.abc import Mapping
from functools import cached_property
from http import HTTPStatus
from typing import Any, Final, NamedTuple

from forewarn_agent.workloads.access import (
    CALL_TIMEOUT_S,
    PEER_TIMEOUT_S,
    SURVEY_S,
    BadStatus,
    Http,
    host_of,
    secret,
)
from forewarn_agent.workloads.base import Driver, Failed, answers, listed, require, wait_for
from forewarn_agent.workloads.occasion import ANY_VM, Going
from forewarn_agent.workloads.presence import is_down
from forewarn_agent.workloads.sparing import (
    Votes,
    majority,
    once_settled,
    reaching,
    require_copy,
    require_quorum,
)

MOVE_S: Final = 10
_STATUS: Final = "/v3/maintenance/status"


class Voter(NamedTuple):
    knows_leader: bool
    # The last entry of the log that it has.
    position: int


def judge(own: Voter, others: Mapping[str, Voter | None], going: Going) -> None:
    """`others` has every other voter, with None for one that does not answer."""
    if not others:
        return
    seen = {name: voter for name, voter in others.items() if voter}
    needed = majority(len(others) + 1)
    if not any(voter.knows_leader for voter in (own, *seen.values())):
        if len(seen) + 1 < needed:
            require_copy(
                "etcd", own.position, {name: v.position for name, v in seen.items()}, going
            )
            return
        raise Failed("etcd is electing a leader, and may need this member's vote.")
    up = {name: 1 for name, voter in seen.items() if _keeps_up(voter, own)}
    require_quorum(Votes("etcd", needed, up, others.keys() - up), going)


def _keeps_up(voter: Voter, own: Voter) -> bool:
    return voter.knows_leader and voter.position >= own.position


class Etcd(Driver):
    def is_stopped(self) -> bool:
        return is_down(self.settings["url"], "etcd")

    def drain(self) -> str:
        return self._step_down(bracing=False)

    def brace(self) -> str:
        return self._step_down(bracing=True)

    def leader(self) -> None:
        require(_leads(self._status()), "This member is not the leader.")

    def health(self) -> None:
        require(self._status().get("leader"), "This member knows no leader.")

    def ready(self) -> None:
        """etcd's own check goes through Raft, so it passes only on a member that has caught up."""
        status = self._status()
        if status.get("isLearner"):
            require(status.get("leader"), "This learner knows no leader.")
            return
        answer = self._local.ask("GET", "/health")
        require(answer.get("health") == "true", "This member has not caught up.")

    def can_spare(self) -> None:
        once_settled(self._require_spare)

    def _require_spare(self) -> None:
        if self.is_stopped() or (status := self._status()).get("isLearner"):
            return
        everyone = {name: _hosts(member) for name, member in self._others.items()}
        self.require_group(everyone)
        own_hosts = map(host_of, self._members[status["header"]["member_id"]]["peerURLs"])
        going = self.occasion.going("etcd", everyone, own_hosts)
        judge(_voter(status), self._survey(status), going)

    def members(self) -> dict[str, list[str]]:
        # A learner refuses to list them.
        if self._status().get("isLearner"):
            return {}
        return {name: _hosts(member) for name, member in self._others.items()}

    def check(self) -> str:
        self.ready()
        if (status := self._status()).get("isLearner"):
            return "This member is a learner, and follows the leader."
        for member in self._voters.values():
            self._look_at(member, status)
        return f"This member has caught up, and reaches {listed(self._voters) or 'no other voter'}."

    def _step_down(self, *, bracing: bool) -> str:
        own = self._status()
        if not _leads(own):
            return "This member is not the leader, and goes on voting."
        if not self._voters:
            return "This member is the only voter."
        fit = {
            name: _hosts(self._voters[name])
            for name, voter in self._survey(own).items()
            if voter and _keeps_up(voter, _voter(own))
        }
        best = self.occasion.successors(fit, bracing=bracing)
        require(best, f"None of {listed(self._voters)} is caught up and free to become the leader.")
        target = self._voters[best[0]]["ID"]
        self._ask("/v3/maintenance/transfer-leadership", {"targetID": target}, MOVE_S)
        moved = f"{best[0]} has not become the leader."
        wait_for(lambda: require(self._status().get("leader") == target, moved), MOVE_S)
        return f"Moved leadership to {best[0]}."

    def _survey(self, own: Any) -> dict[str, Voter | None]:
        voters, position = self._voters, _voter(own).position

        def look(name: str) -> Voter:
            voter = self._look_at(voters[name], own)
            has_caught_up = voter.position >= position or reaching(
                position, lambda: self._look_at(voters[name], own).position
            )
            return voter._replace(position=position) if has_caught_up else voter

        seen = answers(look, voters, SURVEY_S)
        return {name: seen.get(name) for name in voters}

    def _look_at(self, member: Any, own: Any) -> Voter:
        failure = Failed(f"{_name(member)} has never started, or another member answers for it.")
        urls = member.get("clientURLs", ())
        for url in urls:
            try:
                status = self._server(url, PEER_TIMEOUT_S).ask("POST", _STATUS, {})
                # A member may also advertise localhost, where the local member would answer
                # instead.
                if status["header"]["member_id"] == member["ID"]:
                    return _voter(status, "raftAppliedIndex")
            except Failed as unanswered:
                failure = unanswered
        if urls and set(map(host_of, urls)) <= ANY_VM and self._is_linked(member):
            return _voter(own)
        raise failure

    def _is_linked(self, member: Any) -> bool:
        """All that can be known of a member that serves clients only on its own VM."""
        link = rf'^etcd_network_active_peers{{.*Remote="{int(member["ID"]):x}"}} 1$'
        return bool(re.search(link, self._local.call("GET", "/metrics")[1], re.MULTILINE))

    def _status(self) -> Any:
        return self._ask(_STATUS, {})

    def _ask(self, path: str, body: object, timeout_s: float = 0) -> Any:
        try:
            return self._local.ask("POST", path, body, timeout_s)
        except BadStatus as answer:
            raise _explained(answer) from None

    @cached_property
    def _members(self) -> dict[str, Any]:
        """By id, as configured. So a member that is down, or has never started, is among them."""
        return {each["ID"]: each for each in self._ask("/v3/cluster/member/list", {})["members"]}

    @cached_property
    def _others(self) -> dict[str, Any]:
        own = self._status()["header"]["member_id"]
        names = [_name(member) for member in self._members.values()]
        return {
            # etcd lets members share a name.
            f"{name} ({int(key):x})" if names.count(name) > 1 else name: member
            for name, (key, member) in zip(names, self._members.items(), strict=True)
            if key != own
        }

    @cached_property
    def _voters(self) -> dict[str, Any]:
        return {name: each for name, each in self._others.items() if not each.get("isLearner")}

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
        try:
            return str(server.ask("POST", "/v3/auth/authenticate", login)["token"])
        except BadStatus as answer:
            raise _explained(answer) from None


def _explained(answer: BadStatus) -> Failed:
    if answer.status == HTTPStatus.NOT_FOUND:
        return Failed(
            "etcd's JSON gateway is off, or the URL is not its client URL. "
            "Put enable-grpc-gateway: true in etcd's config file, and restart etcd."
        )
    if "user name is empty" in str(answer):
        return Failed("etcd has authentication on. Set user and password_file.")
    return answer


def _name(member: Any) -> str:
    """A member that has never started has no name."""
    return str(member.get("name") or host_of(member["peerURLs"][0]))


def _hosts(member: Any) -> list[str]:
    urls = (*member.get("clientURLs", ()), *member["peerURLs"])
    return sorted(set(map(host_of, urls)) - ANY_VM)


def _voter(status: Any, index: str = "raftIndex") -> Voter:
    return Voter(bool(status.get("leader")), int(status.get(index, 0)))


def _leads(status: Any) -> bool:
    return bool(status.get("leader") == status["header"]["member_id"])


DRIVER: Final = Etcd
