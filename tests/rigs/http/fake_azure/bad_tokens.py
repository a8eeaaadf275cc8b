"""Tokens that must be refused, each one step away from a good one."""

import time

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.rigs.http.fake_azure.arm_model import new_guid

OTHER = "00000000-0000-4000-8000-00000000dead"


def changed(**changes):
    return lambda entra, claims: entra.sign(claims | changes)


def without(*names):
    return lambda entra, claims: entra.sign({k: v for k, v in claims.items() if k not in names})


def signed(algorithm, make_key):
    def sign(entra, claims):
        return jwt.encode(claims, make_key(), algorithm, headers={"kid": next(iter(entra.keys))})

    return sign


def from_other_tenant(entra, claims):
    # Entra signs every tenant's tokens with the same keys.
    return entra.sign(claims | {"tid": OTHER, "iss": entra.issuer(entra.version, OTHER)})


# By name: how to make it from the fake tenant and good claims, and the reason for its refusal.
BAD_TOKENS = {
    "expired": (changed(exp=int(time.time()) - 120), "token_expired"),
    "early": (changed(nbf=int(time.time()) + 3000), "token_not_yet_valid"),
    "endless": (without("exp"), "malformed_token"),
    "other tenant": (from_other_tenant, "wrong_tenant"),
    "other audience": (changed(aud=OTHER), "wrong_audience"),
    "for ARM": (changed(aud="https://management.azure.com/"), "wrong_audience"),
    "other issuer": (changed(iss=f"https://sts.windows.net/{OTHER}/"), "wrong_issuer"),
    "other version's issuer": (
        lambda entra, claims: entra.sign(claims | {"iss": entra.issuer(3 - entra.version)}),
        "wrong_issuer",
    ),
    "unknown version": (changed(ver="3.0"), "malformed_token"),
    "ID token": (without("azp", "appid"), "malformed_token"),
    "nobody": (without("oid"), "malformed_token"),
    "unsigned": (signed("none", lambda: None), "wrong_algorithm"),
    "HS256": (signed("HS256", new_guid), "wrong_algorithm"),
    "RS512": (lambda entra, claims: entra.sign(claims, "RS512"), "wrong_algorithm"),
    "other key": (signed("RS256", lambda: rsa.generate_private_key(65537, 2048)), "bad_signature"),
    "oversized": (changed(padding="x" * 40_000), "malformed_token"),
    "rubbish": (lambda entra, claims: "not.a.token", "malformed_token"),
}
