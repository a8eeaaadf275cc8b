"""A fake Entra ID tenant on loopback: discovery, signing keys, and the tokens they sign."""

import time
from collections.abc import Sequence
from functools import cache
from itertools import count
from typing import Any, Final, Self

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from forewarn_sim.azure.serving import Authority, LoopbackServer, Request, Response
from tests.rigs.http.fake_azure.arm_model import TENANT_ID, new_guid

CLIENT_ID: Final = "00000000-0000-4000-8000-0000000000bb"
TOKEN_LIFE_S: Final = 3600
BACKDATED_S: Final = 300
_DISCOVERY: Final = "/.well-known/openid-configuration"


@cache
def _key(number: int) -> rsa.RSAPrivateKey:
    """Slow to make, so each tenant in this process goes through the same series."""
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


class FakeEntra:
    """A tenant with one app registration. Serves from construction until `close`."""

    def __init__(
        self, tls: Authority, *, tenant_id: str = TENANT_ID, client_id: str = CLIENT_ID
    ) -> None:
        self.tenant_id = tenant_id
        self.client_id = client_id
        self.audience = f"api://{client_id}"
        # The registration's `requestedAccessTokenVersion`.
        self.version = 2
        # The published keys by id, oldest first. The newest signs.
        self.keys: dict[str, rsa.RSAPrivateKey] = {}
        # By key id: the one tenant that a key may sign for, where it is not any.
        self.key_tenants: dict[str, str] = {}
        # The answer that every call gets.
        self.outage: Response | None = None
        self.log: list[Request] = []
        self._key_numbers = count()
        self.rotate()
        self._server = LoopbackServer(self._answer, tls=tls)
        self.url = self._server.url

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def rotate(self) -> str:
        """Publish a new key and sign with it from now on. Returns its id."""
        key_id = new_guid()
        self.keys[key_id] = _key(next(self._key_numbers))
        return key_id

    def issuer(self, version: int, tenant_id: str = "") -> str:
        tenant_id = tenant_id or self.tenant_id
        if version == 1:
            return f"https://sts.windows.net/{tenant_id}/"
        return f"{self.url}/{tenant_id}/v2.0"

    def claims(
        self, principal_id: str, *, resource: str = "", user: str = "", roles: Sequence[str] = ()
    ) -> dict[str, Any]:
        """An access token's claims: for a person if `user` names one, else for an application.

        `resource` is this registration by default. Azure's own services take version 1.
        """
        resource = resource or self.audience
        version = self.version if resource in (self.audience, self.client_id) else 1
        now = int(time.time())
        claims: dict[str, Any] = {
            "ver": f"{version}.0",
            "iss": self.issuer(version),
            "aud": resource if version == 1 else self.client_id,
            "tid": self.tenant_id,
            "oid": principal_id,
            "sub": new_guid() if user else principal_id,
            "appid" if version == 1 else "azp": new_guid(),
            "iat": now - BACKDATED_S,
            "nbf": now - BACKDATED_S,
            "exp": now + TOKEN_LIFE_S,
        }
        if user:
            claims |= {"scp": "access", "upn" if version == 1 else "preferred_username": user}
        if roles:
            claims["roles"] = list(roles)
        return claims

    def sign(self, claims: dict[str, Any], algorithm: str = "RS256") -> str:
        key_id = next(reversed(self.keys))
        return jwt.encode(claims, self.keys[key_id], algorithm, headers={"kid": key_id})

    def token(
        self, principal_id: str, *, resource: str = "", user: str = "", roles: Sequence[str] = ()
    ) -> str:
        return self.sign(self.claims(principal_id, resource=resource, user=user, roles=roles))

    def principal_of(self, token: str, resource: str) -> str | None:
        """Who holds a token, as the service at `resource` would judge. None for a bad one."""
        try:
            key = self.keys[jwt.get_unverified_header(token)["kid"]].public_key()
            return str(jwt.decode(token, key, ["RS256"], audience=resource)["oid"])
        except (jwt.PyJWTError, KeyError):
            return None

    def _answer(self, request: Request) -> Response:
        self.log.append(request)
        if self.outage:
            return self.outage
        for version, suffix in ((1, ""), (2, "/v2.0")):
            keys_path = f"/{self.tenant_id}/discovery{suffix}/keys"
            if request.path == f"/{self.tenant_id}{suffix}{_DISCOVERY}":
                return Response.json(
                    {"issuer": self.issuer(version), "jwks_uri": self.url + keys_path}
                )
            if request.path == keys_path:
                return Response.json({"keys": [self._jwk(each, version) for each in self.keys]})
        return Response.json({"error": "invalid_tenant"}, 400)

    def _jwk(self, key_id: str, version: int) -> dict[str, Any]:
        numbers = RSAAlgorithm.to_jwk(self.keys[key_id].public_key(), as_dict=True)
        jwk = {"kty": "RSA", "use": "sig", "kid": key_id, "n": numbers["n"], "e": numbers["e"]}
        if version == 2:
            jwk["issuer"] = self.issuer(2, self.key_tenants.get(key_id, "{tenantid}"))
        return jwk
