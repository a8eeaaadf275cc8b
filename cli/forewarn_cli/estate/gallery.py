"""What enrolment keeps in Azure: the deployment's gallery, its packages, and identities."""

import re
import time
from collections.abc import Collection
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Final
from urllib.parse import urlsplit

from azure.core import PipelineClient
from azure.core.pipeline.policies import BearerTokenCredentialPolicy, RetryPolicy
from azure.core.rest import HttpRequest

from forewarn_cli.estate import package
from forewarn_cli.estate.arm import Arm, pages, send, side_by_side
from forewarn_cli.estate.config import AgentConfig
from forewarn_cli.estate.plan import (
    AFTER_REBOOT,
    SCOPE_TAG,
    MakeIdentity,
    Publish,
    Stock,
    digest_of,
)
from forewarn_cli.estate.safety import Rollout
from forewarn_cli.failures import Failure
from forewarn_cli.subscription.account import ARM_RETRIES, ARM_TIMEOUT_S
from forewarn_cli.subscription.marks import APPLICATIONS, last_part
from forewarn_cli.subscription.resources import Compute, Json, Target, within
from forewarn_contract.arm.client import POLL_INTERVAL_S, Gone, arm_failures
from forewarn_protocol import __version__
from forewarn_protocol.hosts import is_loopback

GALLERY_API_VERSION: Final = "2024-03-03"
IDENTITY_API_VERSION: Final = "2023-01-31"
BLOB_API_VERSION: Final = "2023-11-03"
STORAGE_SCOPE: Final = "https://storage.azure.com/.default"
URL_TAG: Final = "forewarn-url"
PACKAGES_TAG: Final = "forewarn-packages"
_BLOB_HOST: Final = re.compile(
    r"[a-z0-9]+(\.z\d+)?\.blob\."
    r"(core\.(windows\.net|usgovcloudapi\.net|chinacloudapi\.cn)|storage\.azure\.net)"
)


class Gallery:
    """The one that the template made for the control plane at `control_url`."""

    def __init__(self, arm: Arm, control_url: str) -> None:
        self._client = arm.client(GALLERY_API_VERSION)
        galleries = list(pages(self._client, f"{arm.providers}/galleries", GALLERY_API_VERSION))
        found = _gallery_of(galleries, control_url)
        self.id: str = found["id"]
        self._location: str = found["location"]
        self._names = (self.id.split("/")[4], found["name"])
        self._identities = (
            f"{self.id.partition('/providers/')[0]}"
            "/providers/Microsoft.ManagedIdentity/userAssignedIdentities"
        )
        self._container: str = within(found, "tags", PACKAGES_TAG) or ""
        address = urlsplit(self._container)
        # The operator's token for all of Azure Storage goes there.
        is_storage = _BLOB_HOST.fullmatch(address.netloc) or is_loopback(address.hostname)
        if address.scheme != "https" or not is_storage:
            raise Failure(
                f"The {PACKAGES_TAG} tag of {self.id} is not the address of a storage container. "
                "Run `make deploy` again."
            )
        sign = BearerTokenCredentialPolicy(arm.credential, STORAGE_SCOPE)
        self._storage: Any = PipelineClient(
            self._container,
            policies=[RetryPolicy(retry_total=ARM_RETRIES), sign],
            read_timeout=ARM_TIMEOUT_S,
        )

    def stock(self, targets: Collection[Target]) -> Stock:
        applications = self._list(f"{self.id}/applications")
        ours = [each for each in applications if each["name"] in APPLICATIONS.values()]
        identities = pages(self._client, self._identities, IDENTITY_API_VERSION)
        return Stock(
            gallery=self.id,
            identity_folder=self._identities,
            versions={v["id"]: v for each in ours for v in self._list(f"{each['id']}/versions")},
            client_ids={each["id"].lower(): each["properties"]["clientId"] for each in identities},
            rollouts={
                t.owner.compute_id.key: self.rollout(t.owner) for t in targets if t.takes_model
            },
        )

    def configs(self, targets: Collection[Target]) -> dict[str, AgentConfig]:
        """The config of each version that the targets name, by its id in lower case."""
        versions = {each.version.lower() for target in targets for each in target.resources}
        ours = [each for each in versions if each.startswith(f"{self.id}/".lower())]

        def read(version: str) -> bytes:
            # 0.2.0 kept no copy beside the package, whose config folder has the same layout.
            saved = self._blob("GET", _config_blob(version))
            return saved or self._blob("GET", _package_blob(version))

        found = zip(ours, side_by_side(read, ours), strict=True)
        return {version: AgentConfig.unzip(content) for version, content in found if content}

    def make_identity(self, change: MakeIdentity) -> None:
        send(self._client, "PUT", change.id, IDENTITY_API_VERSION, {"location": change.location})

    def delete_identity(self, identity: str) -> None:
        send(self._client, "DELETE", identity, IDENTITY_API_VERSION)

    def define(self, os: str) -> None:
        with suppress(Gone):
            application = self._get(f"{self.id}/applications/{APPLICATIONS[os]}")
            if within(application, "properties", "provisioningState") in (None, "Succeeded"):
                return
        body = {"location": self._location, "properties": {"supportedOSType": os}}
        with arm_failures():
            self._client.gallery_applications.begin_create_or_update(
                *self._names, APPLICATIONS[os], body
            ).result()

    def publish(self, change: Publish) -> None:
        """The gallery reads the package as its own identity, so no SAS is made."""
        if self._settled_state(change.id) == "Succeeded":
            return
        blob = _package_blob(change.id)
        self._blob("PUT", blob, change.contents.zipped(change.drop_in))
        self._blob("PUT", _config_blob(change.id), change.config.zipped())
        profile = {
            "source": {"mediaLink": f"{self._container}/{blob}"},
            "manageActions": package.commands(change.contents.os),
            "settings": {"packageFileName": package.FILE_NAME, **AFTER_REBOOT},
            "targetRegions": [{"name": each} for each in sorted({self._location, *change.regions})],
            # Each version is for one group, so none may be taken as the latest.
            "excludeFromLatest": True,
        }
        body = {
            "location": self._location,
            "tags": {SCOPE_TAG: digest_of(change.scope), "forewarn-agent": __version__},
            "properties": {"publishingProfile": profile},
        }
        with arm_failures():
            self._client.gallery_application_versions.begin_create_or_update(
                *self._names, *_application_and_version(change.id), body
            ).result()

    def delete_version(self, version: str) -> None:
        self._blob("DELETE", _config_blob(version))
        self._blob("DELETE", _package_blob(version))
        with suppress(Gone), arm_failures():
            self._client.gallery_application_versions.begin_delete(
                *self._names, *_application_and_version(version)
            ).result()

    def rollout(self, scale_set: Compute) -> Rollout:
        return Rollout.decode(self._blob("GET", _rollout_blob(scale_set)))

    def save_rollout(self, scale_set: Compute, rollout: Rollout) -> None:
        self._blob("PUT", _rollout_blob(scale_set), rollout.encode())

    def end_rollout(self, scale_set: Compute) -> None:
        self._blob("DELETE", _rollout_blob(scale_set))

    def _settled_state(self, version: str) -> str:
        """A run that was interrupted may have left Azure still copying it."""
        with suppress(Gone):
            while True:
                state = within(self._get(version), "properties", "provisioningState")
                if state not in ("Creating", "Updating"):
                    return str(state)
                time.sleep(POLL_INTERVAL_S)
        return ""

    def _get(self, path: str) -> Any:
        return send(self._client, "GET", path, GALLERY_API_VERSION)

    def _list(self, path: str) -> list[Json]:
        return list(pages(self._client, path, GALLERY_API_VERSION))

    def _blob(self, method: str, name: str, content: bytes | None = None) -> bytes:
        """Empty if there is no such blob."""
        headers = {"x-ms-version": BLOB_API_VERSION}
        headers |= {"x-ms-blob-type": "BlockBlob"} if content else {}
        request = HttpRequest(method, f"{self._container}/{name}", headers=headers, content=content)
        with arm_failures():
            response = self._storage.send_request(request)
        code = response.headers.get("x-ms-error-code", "")
        if response.status_code == HTTPStatus.FORBIDDEN:
            raise Failure(
                f"You may not use {self._container} ({code}). You need the role Storage Blob Data "
                "Contributor there. A new role can take ten minutes to apply."
            )
        if response.status_code >= HTTPStatus.BAD_REQUEST and code != "BlobNotFound":
            raise Failure(f"{self._container} answered {response.status_code} {code}.")
        return b"" if code else bytes(response.content)


def _gallery_of(galleries: Collection[Json], control_url: str) -> Json:
    ours = [each for each in galleries if within(each, "tags", URL_TAG)]
    for each in ours:
        if each["tags"][URL_TAG].rstrip("/").lower() == control_url.lower():
            return each
    others = "".join(f" There is a gallery for {each['tags'][URL_TAG]}." for each in ours)
    raise Failure(
        f"You can see no gallery for {control_url} in this subscription.{others} "
        "Check --url and --subscription, or run `make deploy`, which adds the gallery."
    )


def _application_and_version(version: str) -> tuple[str, str]:
    return version.split("/")[-3].lower(), last_part(version)


def _package_blob(version: str) -> str:
    return "{}/{}.zip".format(*_application_and_version(version))


def _config_blob(version: str) -> str:
    """So that a plan need not download each whole package."""
    return f"configs/1/{_package_blob(version)}"


def _rollout_blob(scale_set: Compute) -> str:
    return f"rollouts/{digest_of(scale_set.compute_id.key)}.json"
