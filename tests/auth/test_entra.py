import json
import logging
import traceback
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from jwt.utils import base64url_encode

from forewarn_contract.refusals import Unauthenticated, Unavailable
from forewarn_control.identity.access import Caller
from forewarn_control.identity.entra import KEYS_REFETCH_S, KEYS_REFRESH_S, KEYS_RETRY_S, EntraGate
from forewarn_sim.azure.serving import Response
from tests.rigs.http.fake_azure.bad_tokens import BAD_TOKENS, OTHER

PRINCIPAL = "11111111-2222-4333-8444-555555555555"
CALLS_PER_FETCH = 2


@pytest.fixture
def gate(entra, clock):
    return EntraGate(entra.url, entra.tenant_id, entra.client_id, clock)


def identify(gate, token):
    return gate.identify(f"Bearer {token}")


def reason(gate, token):
    with pytest.raises(Unauthenticated) as caught:
        identify(gate, token)
    return caught.value.reason


@pytest.mark.parametrize("version", [1, 2])
def test_people_and_pipelines_are_named_and_keep_their_roles(gate, entra, version):
    entra.version = version
    for resource in (entra.audience, entra.client_id):
        token = entra.token(PRINCIPAL, resource=resource, user="ops@example.com", roles=["Reader"])
        assert identify(gate, token) == Caller(PRINCIPAL, "ops@example.com", frozenset({"Reader"}))
    claims = entra.claims(PRINCIPAL)
    client_id = claims.get("azp") or claims["appid"]
    assert gate.identify(f"bearer  {entra.sign(claims)}") == Caller(PRINCIPAL, f"app:{client_id}")


@pytest.mark.parametrize("version", [1, 2])
def test_each_bad_token_is_refused_for_its_cause_and_never_quoted(gate, entra, version, caplog):
    caplog.set_level(logging.DEBUG)
    entra.version = version
    for name, (make, expected) in BAD_TOKENS.items():
        token = make(entra, entra.claims(PRINCIPAL, roles=["Operator"]))
        with pytest.raises(Unauthenticated) as caught:
            identify(gate, token)
        assert (name, caught.value.reason) == (name, expected)
        assert token[-40:] not in caplog.text + "".join(traceback.format_exception(caught.value))


def test_a_version_2_token_must_name_the_client_id_itself(gate, entra):
    token = entra.sign(entra.claims(PRINCIPAL) | {"aud": entra.audience})
    assert reason(gate, token) == "wrong_audience"


@pytest.mark.parametrize("header", [None, "", "Bearer", "Bearer  ", "Basic dXNlcjpwYXNz"])
def test_a_call_with_no_token_is_told_which_to_send(gate, entra, header):
    with pytest.raises(Unauthenticated, match=entra.audience):
        gate.identify(header)


def test_malformed_tokens_are_refused_without_a_call_to_entra(gate, entra):
    good = json.dumps(entra.claims(PRINCIPAL))
    for header, claims in [
        ('{"alg": "RS256"}', good),
        ('{"alg": "RS256", "kid": ["a"]}', good),
        ('{"alg": "RS256", "kid": "a"}', "[]"),
        ('{"alg": "RS256", "kid": "a"}', "[" * 20_000),
        ("[" * 20_000, good),
    ]:
        token = b".".join(base64url_encode(part.encode()) for part in (header, claims, "x"))
        assert reason(gate, token.decode()) == "malformed_token"
    assert reason(gate, "é.\udc80.é") == "malformed_token"
    assert entra.log == []


def test_a_key_that_may_sign_only_for_another_tenant_is_not_trusted(gate, entra):
    entra.key_tenants[entra.rotate()] = OTHER
    assert reason(gate, entra.token(PRINCIPAL)) == "bad_signature"


def test_concurrent_first_calls_fetch_the_keys_once(gate, entra):
    token = entra.token(PRINCIPAL)
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: identify(gate, token), range(32)))) == 1
    assert len(entra.log) == CALLS_PER_FETCH


def test_a_new_key_is_followed_and_a_withdrawn_one_stops_working(gate, entra, clock):
    (old_key,), old_token = entra.keys, entra.token(PRINCIPAL)
    identify(gate, old_token)
    entra.rotate()
    clock.now += KEYS_REFETCH_S
    assert identify(gate, entra.token(PRINCIPAL)) and identify(gate, old_token)
    del entra.keys[old_key]
    clock.now += KEYS_REFRESH_S + 1
    assert reason(gate, old_token) == "bad_signature"


def test_unknown_keys_cost_one_fetch_a_minute(gate, entra, clock):
    (key,) = entra.keys.values()
    for second in range(2 * KEYS_REFETCH_S):
        token = jwt.encode(entra.claims(PRINCIPAL), key, "RS256", headers={"kid": str(second)})
        assert reason(gate, token) == "bad_signature"
        clock.now += 1
    assert len(entra.log) == 2 * CALLS_PER_FETCH


@pytest.mark.parametrize(
    "outage",
    [
        Response(503),
        Response(200, b"<html>"),
        Response.json([]),
        Response.json({"issuer": "x", "jwks_uri": "http://127.0.0.1:9/keys"}),
    ],
    ids=["503", "not JSON", "wrong shape", "keys over plain http"],
)
def test_known_keys_outlast_an_outage_and_unknown_ones_get_503(gate, entra, clock, outage):
    token = entra.token(PRINCIPAL)
    entra.outage = outage
    for _ in range(3):
        with pytest.raises(Unavailable):
            identify(gate, token)
    assert len(entra.log) == 1

    entra.outage = None
    clock.now += KEYS_RETRY_S
    identify(gate, token)
    entra.outage = outage
    clock.now += 10 * KEYS_REFRESH_S
    assert identify(gate, token).principal_id == PRINCIPAL
    entra.rotate()
    with pytest.raises(Unavailable):
        identify(gate, entra.token(PRINCIPAL))


def test_keys_are_not_taken_from_a_server_that_cannot_be_trusted(gate, entra, monkeypatch):
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    with pytest.raises(Unavailable):
        identify(gate, entra.token(PRINCIPAL))
