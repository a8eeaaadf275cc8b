"""Rules that would do nothing: which are refused, and with what meaning."""

import json

import pytest

from forewarn_contract.policy.document import PolicyError, parse_policy
from forewarn_contract.refusals import BadInput
from forewarn_control.services.policies import apply_policy, plan_policy
from tests.rigs.plane.world import World


@pytest.fixture
def world():
    world = World()
    world.scale_set(3, "kafka")
    world.scale_set(3, "web")
    world.vm("pg-1", group_tag="patroni-a").sync()
    return world


def rules(*matches):
    return "".join(f"[[groups]]\nmatch = {json.dumps(m)}\nmax_unavailable = 1\n" for m in matches)


def route(match):
    return f'[[alerts]]\nmatch = {json.dumps(match)}\nformat = "json"\nsecret = "HOOK"\n'


def refusal(world, text):
    """It changes nothing, and the plan says the same."""
    with pytest.raises(BadInput, match="--allow-unmatched") as refused:
        apply_policy(world.plane, text, None, "ana")
    assert world.status().policy_version == 0
    planned = [str(rule) for rule in plan_policy(world.plane, text).idle_rules if rule.refused]
    assert planned == refused.value.message.splitlines()[:-1]
    return refused.value.message


@pytest.mark.parametrize("table", [rules, route])
@pytest.mark.parametrize(
    ("match", "meant"),
    [
        ("Kafka", '"prod/kafka"'),
        ("kaf*", '"prod/kafka"'),
        ("kafka_1", '"prod/kafka"'),
        ("prod-kafka", '"prod/kafka"'),
        ("prod\\kafka", '"prod/kafka"'),
        ("prod/kafak", '"prod/kafka"'),
        ("kafa", '"prod/kafka"'),
        ("^prod/k.*$", '"prod/kafka"'),
        ("*/virtualMachineScaleSets/kafka", '"prod/kafka"'),
        (["prod/web", "kafka"], '"prod/kafka"'),
        ("prod/kafka, prod/web", '"prod/kafka" and "prod/web"'),
        ("prod/{kafka,web}", '"prod/kafka" and "prod/web"'),
        ("prod", '"patroni-a", "prod/kafka" and "prod/web"'),
        ("prod/pg-1", '"patroni-a"'),
        ("*/patroni-a", '"patroni-a"'),
        ("patroni_a", '"patroni-a"'),
    ],
)
def test_a_match_with_a_likely_meaning_is_refused_with_it(world, table, match, meant):
    assert f"Did you mean {meant}?" in refusal(world, table(match))


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("prod/*", "prod/kafka"),
        ("prod/*", "*/kafka"),
        ("prod/kafka", "PROD/kafka"),
        ("prod/*", ["patroni-a", "prod/web"]),
        # No such group has joined, and none ever could reach the later rule.
        ("*", "etcd-*"),
        ("etcd-?", "etcd-[ab]"),
    ],
)
def test_a_hidden_rule_is_refused_with_the_one_that_hides_it(world, earlier, later):
    assert f'[[groups]] 1, match = "{earlier}", hides it' in refusal(world, rules(earlier, later))


@pytest.mark.parametrize(
    "text",
    [
        rules("staging/kafka", "prod/kafka2", "prod/web-2", "patroni-b", "etcd-*", "prod/webs"),
        rules("prod/kafka", "prod/web", "patroni-a", "prod/*", "*"),
        rules("etcd-?", "etcd-*"),
        # Ready for the tag that will rename the group.
        rules(["kafka", "prod/kafka"]),
        rules("prod/kafka", "kafka"),
        route("*") + route("prod/web") + route("staging/*"),
    ],
)
def test_a_rule_for_groups_that_have_yet_to_join_is_fine(world, text):
    assert apply_policy(world.plane, text, None, "ana").changed


def test_a_refused_policy_can_be_meant_and_then_always_loads(world):
    text = rules("kafka", "*", "prod/web")
    assert apply_policy(world.plane, text, None, "ana", allow_unmatched=True).changed
    assert [group.slots for group in world.status().groups] == [1, 1, 1]


def test_a_list_applies_to_every_group_that_it_names():
    policy = parse_policy(rules(["Prod/Web", "etcd-*"]) + route(["a", "b*"]))
    budgets = [policy.for_group(name).max_unavailable for name in ("prod/web", "etcd-1", "db")]
    assert budgets == [1, 1, None]
    assert list(map(policy.alerts[0].applies_to, ("a", "bc", "c"))) == [True, True, False]


@pytest.mark.parametrize(
    ("match", "complaint"),
    [([], "match: must not be empty"), (3, "match: must be text"), (["a", 3], r"match\[2\]: must")],
)
def test_a_bad_match_is_refused(match, complaint):
    with pytest.raises(PolicyError, match=complaint):
        parse_policy(rules(match))
