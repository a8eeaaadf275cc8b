import re
from datetime import datetime

import pytest

from forewarn_contract.policy.calendar import next_opening
from forewarn_contract.policy.document import PolicyError, parse_policy, policy_text
from forewarn_contract.refusals import BadInput, Clash
from forewarn_control.services.policies import apply_policy, plan_policy
from forewarn_control.storage.rows.fleet import load_policy
from tests.rigs.plane.world import World

LAYERED = """
[defaults]
max_unavailable = 4
heartbeat_s = 60
approval = { Freeze = "never" }

[[groups]]
match = "etcd-big"
min_available = 4
max_unavailable = "10%"

[[groups]]
match = "etcd-*"
min_available = 2
approval = { Redeploy = "manual" }
"""


def window(days='["Sat"]', opens="22:00", closes="04:00", zone="Europe/Berlin"):
    table = f'{{ days = {days}, from = "{opens}", to = "{closes}", zone = "{zone}" }}'
    return f"[defaults]\nwindows = [{table}]\n"


def at(text):
    return datetime.fromisoformat(text).timestamp()


def test_the_first_match_wins_and_replaces_only_the_keys_that_it_sets():
    policy = parse_policy(LAYERED)
    big, small, other = map(policy.for_group, ("etcd-big", "etcd-1", "prod/web"))
    assert (big.min_available, big.max_unavailable, big.heartbeat_s) == (4, "10%", 60)
    assert (small.min_available, small.max_unavailable, small.heartbeat_s) == (2, 4, 60)
    assert (other.min_available, other.max_unavailable, other.heartbeat_s) == (None, 4, 60)
    assert small.approval == {"Freeze": "never", "Reboot": "auto", "Redeploy": "manual"}


def test_a_file_saved_on_windows_reads_the_same():
    saved = b"\xef\xbb\xbf" + LAYERED.replace("\n", "\r\n").encode()
    assert policy_text(saved, "policy.toml") == LAYERED
    with pytest.raises(PolicyError, match=r"policy\.toml: is not UTF-8"):
        policy_text(LAYERED.encode("utf-16"), "policy.toml")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[default]", "unknown key 'default'; allowed: defaults, groups, alerts"),
        ("[defaults]\nmax_unavailble = 1", "defaults: unknown key 'max_unavailble'; allowed: max_"),
        ("max_unavailable = 1", "put it under [defaults]"),
        ("[defaults]\nmax_unavailable = 0", "defaults.max_unavailable: 0 is not allowed; use a"),
        ("[defaults]\nmax_unavailable = 0.2", "0.2 is not allowed"),
        ('[defaults]\nmax_unavailable = "120%"', '"1%" to "100%"'),
        ("[defaults]\nmin_available = true", "use a whole number from 1"),
        ("[defaults]\nheartbeat_s = nan", "use a number from 1 to 900"),
        ('[defaults]\nlong_freeze = "skip"', "use one of: drain_if_room, drain, ride_out"),
        ('[defaults]\napproval = { Preempt = "auto" }', "use one of: Freeze, Reboot, Redeploy"),
        ('[defaults]\napproval = { reboot = "auto", Reboot = "never" }', "twice"),
        ("[[groups]]\nmin_available = 2", "groups[1].match: is required"),
        ('[groups]\nmatch = "a"', "groups: must be a list"),
        (window(days='["Caturday"]'), "defaults.windows[1].days: 'Caturday' is not a day"),
        (window(days="[]"), "days: must not be empty"),
        (window(opens="10pm"), "windows[1].from: '10pm' is not a time of day"),
        (window(zone="../etc/passwd"), "is not a time zone"),
        ("[defaults]\nblackouts = [{ from = 2027-11-25, to = 2027-11-30 }]", "needs a zone"),
        (
            "[defaults]\nblackouts = [{ from = 2027-11-25T00:00:00Z, to = 2027-11-24T00:00:00Z }]",
            "must be later",
        ),
        ('[[alerts]]\nformat = "json"\nsecret = "Identity_Header"', "belongs to Azure"),
        ("[defaults]\nmax_unavailable = 20%", "is not valid TOML"),
        ("[defaults]\nheartbeat_s =\u00a060", "the character there is a no-break space"),
        ("[[groups]]\nmatch = \u201cweb\u201d", "is a left double quotation mark"),
        ("a = " + "[" * 5000, "is nested too deeply"),
        ("#" * 70_000, "limit of 64 KiB"),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_file_is_refused_with_the_file_the_key_and_what_is_allowed(text, complaint):
    with pytest.raises(PolicyError, match=rf"^policy\.toml: .*{re.escape(complaint)}"):
        parse_policy(text, "policy.toml")


@pytest.mark.parametrize("pasted", ["https://hooks.example/T0/B0/abc", "f" * 32])
def test_a_pasted_secret_is_refused_and_not_repeated(pasted):
    with pytest.raises(PolicyError, match="name of an app setting") as refusal:
        parse_policy(f'[[alerts]]\nformat = "slack"\nsecret = "{pasted}"')
    assert pasted not in str(refusal.value)


@pytest.mark.parametrize(
    ("policy", "now", "opens"),
    [
        (window(), "2027-03-13T20:59:59Z", "2027-03-13T21:00:00Z"),
        # Still Saturday's window after midnight, and Sunday has none of its own.
        (window(), "2027-03-14T02:59:59Z", "2027-03-14T02:59:59Z"),
        (window(), "2027-03-14T03:00:00Z", "2027-03-20T21:00:00Z"),
        # Summer time begins that night, so 04:00 comes an hour sooner, and in autumn later.
        (window(), "2027-03-28T02:00:00Z", "2027-04-03T20:00:00Z"),
        (window(), "2027-10-31T02:30:00Z", "2027-10-31T02:30:00Z"),
        # 02:00 to 03:00 does not exist on that day.
        (window('["Sun"]', "02:00", "03:00"), "2027-03-27T12:00:00Z", "2027-04-04T00:00:00Z"),
        (window('["SATURDAY"]', "0:00", "24:00", "utc"), "2027-03-13T23:59:59Z", None),
        (
            window('["mon"]', zone="pacific/auckland"),
            "2027-03-14T12:00:00Z",
            "2027-03-15T09:00:00Z",
        ),
    ],
)
def test_when_a_window_is_next_open(policy, now, opens):
    assert next_opening(parse_policy(policy).defaults.windows, at(now)) == at(opens or now)


class TestWindows:
    # It opens ten hours after the world's noon.
    TONIGHT = window('["Wed"]', "22:00", "23:00", "UTC")

    @pytest.mark.parametrize(
        ("due_in", "waits"), [(11 * 3600 + 130, True), (11 * 3600 + 110, False)]
    )
    def test_apply_only_if_one_opens_an_hour_before_the_last_moment(self, due_in, waits):
        world = World(self.TONIGHT)
        a, _ = world.scale_set(2)
        reason = a.report(world.event("Reboot", a, due_in=due_in)).reason
        assert reason == ("outside_window" if waits else "draining")

    def test_let_a_lone_vm_be_rebooted(self):
        world = World(self.TONIGHT)
        vm = world.vm("db")
        event = world.event("Reboot", vm, due_in=5 * 86400)
        assert (vm.report(event).reason, world.alerts()) == ("outside_window", {})
        world.now += 10 * 3600
        assert vm.drain(event).approval

    def test_always_apply_to_own_maintenance_and_never_to_a_users_event(self):
        world = World(self.TONIGHT)
        a, b = world.scale_set(2)
        assert a.report(world.maintenance(a)).reason == "outside_window"
        assert b.report(world.event("Reboot", b, due_in=86400, source="User")).admission == 1


def test_a_blackout_keeps_platform_events_back_while_it_lasts():
    span = "from = 2027-03-10T12:00:00+01:00, to = 2027-03-10T13:00:00Z"
    world = World(f'[defaults]\nblackouts = [{{ {span}, reason = "Sale" }}]')
    a, _ = world.scale_set(2)
    event = world.event("Reboot", a, due_in=86400)
    assert a.report(event).message == "A blackout is on until 2027-03-10T13:00:00Z: Sale"
    world.now += 3600
    assert a.report(event).admission == 1


def test_versions_are_kept_and_two_applies_cannot_overwrite_each_other(store):
    world = World(store=store)
    assert apply_policy(world.plane, LAYERED, 0, "first").version == 1
    with pytest.raises(Clash, match="first applied it"):
        apply_policy(world.plane, "# other", 0, "second")
    with pytest.raises(BadInput):
        apply_policy(world.plane, "[oops]", 1, "second")
    assert not apply_policy(world.plane, LAYERED, None, "second").changed
    assert apply_policy(world.plane, "# ünï\x09cödé", 1, "second").version == 2
    assert (load_policy(world.store, 1).text, load_policy(world.store).text) == (
        LAYERED,
        "# ünï\tcödé",
    )
    assert [(r.actor, r.policy_version) for r in world.history()] == [("first", 1), ("second", 2)]


def test_a_plan_shows_the_change_for_each_group_and_the_rules_that_do_nothing():
    world = World()
    world.scale_set(10)
    text = "\n".join(
        f'[[groups]]\nmatch = "{match}"\nmax_unavailable = 3' for match in ("*/web", "prod/*", "db")
    )
    plan = plan_policy(world.plane, text)
    (group,) = plan.groups
    assert (group.rule, len(group.members)) == ("*/web", 10)
    assert (group.live.slots, group.planned.slots) == (2, 3)
    assert [(rule.match, rule.shadowed) for rule in plan.idle_rules] == [
        ("prod/*", True),
        ("db", False),
    ]
    assert "+max_unavailable = 3" in plan.diff
    assert world.status().policy_version == 0


def test_one_check_shows_every_fault_of_a_table_and_no_false_one():
    text = window(days='["Mon-Fry"]') + 'max_unavailible = 1\nmin_available = "2"\nblackout = []'
    with pytest.raises(PolicyError) as refusal:
        parse_policy(text)
    assert [line.split(";")[0].split(" is ")[0] for line in str(refusal.value).splitlines()] == [
        "policy: defaults: unknown key 'max_unavailible'",
        "policy: defaults: unknown key 'blackout'",
        "policy: defaults.min_available: '2'",
        "policy: defaults.windows[1].days: 'Fry'",
    ]
