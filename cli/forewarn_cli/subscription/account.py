"""The operator's subscription: where it is, and finding a VM or scale set in it by name."""

import json
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from http import HTTPStatus
from typing import Final

from forewarn_cli.client.signin import AZ_TIMEOUT_S, OperatorCredential
from forewarn_cli.failures import Failure, UsageError
from forewarn_cli.output import one_line, stderr, styled
from forewarn_cli.subscription.resources import ScaleSet
from forewarn_cli.subscription.survey import SETTINGS_API_VERSION, Survey
from forewarn_contract.arm.client import API_VERSION, ARM_URLS, ArmFailure, Gone, compute_client
from forewarn_contract.arm.ids import GUID, ComputeId, Kind
from forewarn_contract.arm.instances import Instances, Reading
from forewarn_contract.wording import listed

ARM_RETRIES: Final = 5
ARM_TIMEOUT_S: Final = 60
# Where stderr is a log and not a terminal.
PROGRESS_LINE_EVERY_S: Final = 10


class VmGone(Failure):
    """ARM has no such VM where its id, or its name's scale set, says that it would be."""


@dataclass(frozen=True)
class Instance:
    instance: ComputeId
    group: str
    reading: Reading


class Account:
    def __init__(self, subscription: str | None, arm_url: str | None) -> None:
        self._asked = (subscription or "").strip()
        self._arm_url = (arm_url or "").strip()
        self._credential = OperatorCredential()

    @cached_property
    def subscription(self) -> str:
        if re.fullmatch(GUID, self._asked, re.IGNORECASE):
            return self._asked.lower()
        if not (found := self._az_account.get("id")):
            raise Failure(
                "The Azure CLI does not know that subscription, or is not signed in. "
                "Run `az login`, or give the subscription's id as --subscription."
            )
        return found

    @cached_property
    def arm_url(self) -> str:
        if self._arm_url:
            return self._arm_url
        cloud = self._az_account.get("environmentName", "AzureCloud")
        if cloud not in ARM_URLS:
            raise UsageError(f"Give --arm-url for the cloud {cloud}.")
        return ARM_URLS[cloud]

    @cached_property
    def instances(self) -> Instances:
        return Instances(self.arm_url, self._credential, self.subscription, retries=ARM_RETRIES)

    @contextmanager
    def surveying(self, api_version: str = SETTINGS_API_VERSION) -> Iterator[Survey]:
        try:
            client = compute_client(
                self.arm_url,
                self._credential,
                self.subscription,
                retries=ARM_RETRIES,
                timeout_s=ARM_TIMEOUT_S,
                api_version=api_version,
            )
        except ValueError as error:
            raise UsageError(f"--arm-url: {error}.") from None
        with client, _progress() as show, explained():
            yield Survey(client, self.subscription, show)

    def scale_set(self, text: str) -> ScaleSet:
        resource = self._resource(text)
        if resource and (resource.kind is not Kind.SCALE_SET or resource.instance):
            raise UsageError(f"{text} is not a scale set.")
        with self.surveying() as survey:
            if resource:
                return survey.scale_set(resource)
            name, sets = _narrowed(text, survey.scale_sets())
        found = {each.compute_id.group: each for each in sets if each.name.lower() == name}
        return found[self._only(list(found), f"scale set {text}")]

    def target(self, text: str) -> Instance:
        resource = self._resource(text)
        if resource and not resource.is_vm:
            raise UsageError(f"{text} is not a VM.")
        # Finding a VM takes no new setting, so it works in any cloud that the control plane does.
        with self.surveying(API_VERSION) as survey:
            if resource and resource.instance:
                try:
                    candidates = [(survey.scale_set(resource.parent), resource.instance)]
                except Gone:
                    raise VmGone(f"Azure has no scale set {resource.group}.") from None
            else:
                wanted = f"{resource.resource_group}/{resource.name}" if resource else text
                candidates = list(_candidates(survey, *_narrowed(wanted, survey.scale_sets())))
            found = {}
            for scale_set, instance_id in candidates:
                instance = replace(scale_set.compute_id, instance=instance_id)
                with suppress(Gone):
                    target = Instance(instance, scale_set.group, self.instances.read(instance))
                    found[f"{instance.resource_group}/{target.reading.name}"] = target
        if candidates and not found:
            groups = listed(each.compute_id.group for each, _ in candidates)
            raise VmGone(f"The scale set {groups} has no VM {text.rpartition('/')[2]}.")
        return found[self._only(list(found), f"VM {text} in any scale set")]

    def _resource(self, text: str) -> ComputeId | None:
        """None for a name. An id brings its own subscription."""
        if not text.startswith("/"):
            if not re.fullmatch(r"(?:[-\w.()]+/)?\w[-\w.]*", text):
                raise UsageError(f"{text!r} is not NAME, RESOURCE_GROUP/NAME or a resource id.")
            return None
        try:
            resource = ComputeId.parse(text)
        except ValueError as error:
            raise UsageError(f"{error}.") from None
        self._asked = resource.subscription
        return resource

    def _only(self, names: list[str], what: str) -> str:
        if not names:
            raise Failure(f"You can see no {what} in the subscription {self.subscription}.")
        if len(names) > 1:
            raise UsageError(f"That name is ambiguous. Give one of {listed(names)}.")
        return names[0]

    @cached_property
    def _az_account(self) -> dict[str, str]:
        """Empty without a signed-in Azure CLI, as in a pipeline that uses AZURE_* variables."""
        if not (az := shutil.which("az")):
            return {}
        try:
            command = [az, "account", "list", "--output", "json"]
            done = subprocess.run(command, capture_output=True, timeout=AZ_TIMEOUT_S, check=True)
            accounts = json.loads(done.stdout.decode(errors="replace"))
        except (subprocess.SubprocessError, ValueError):
            return {}
        # Matched here, because on Windows `az` is a batch file, whose arguments cmd.exe reads.
        asked = self._asked.lower()
        matching = [
            each
            for each in accounts
            if (asked in (each["id"].lower(), each["name"].lower()) if asked else each["isDefault"])
        ]
        if len({each["id"] for each in matching}) > 1:
            raise UsageError(f"Several subscriptions are named {self._asked}. Give its id.")
        return dict(matching[0]) if matching else {}


@contextmanager
def explained() -> Iterator[None]:
    """Raise a failed call to ARM as a sentence for the operator."""
    try:
        yield
    except ArmFailure as failure:
        if failure.status == HTTPStatus.FORBIDDEN:
            raise Failure(
                f"Your Azure account lacks a permission that this needs: {failure}"
            ) from None
        said = f"answered {failure.status}" if failure.status else "did not answer"
        raise Failure(f"Azure Resource Manager {said}: {one_line(str(failure))}") from None


def _narrowed(text: str, sets: list[ScaleSet]) -> tuple[str, list[ScaleSet]]:
    """The name, in lower case, and the sets in the resource group that comes before it, if any."""
    group, _, name = text.lower().rpartition("/")
    return name, [each for each in sets if group in ("", each.compute_id.resource_group.lower())]


def _candidates(survey: Survey, name: str, sets: list[ScaleSet]) -> Iterator[tuple[ScaleSet, str]]:
    """Each set that may hold a VM of this name, with the instance id that it would have."""
    set_name, _, suffix = name.rpartition("_")
    flexible = {each.id.lower(): each for each in sets if each.flexible}
    for group in {each.compute_id.resource_group.lower() for each in flexible.values()}:
        vm = survey.vm(group, name)
        if vm and (parent := vm.virtual_machine_scale_set) and parent.key in flexible:
            yield flexible.pop(parent.key), vm.name
    for each in sets:
        if each.name.lower() != set_name:
            continue
        if each.id.lower() in flexible:
            # The set names its VMs like this, so it is one that has gone.
            yield each, name
        elif not each.flexible and suffix.isdecimal():
            yield each, suffix


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    console = stderr()
    if console.is_terminal:
        with console.status("") as status:
            yield lambda text: status.update(styled(text))
        return
    shown_at = time.monotonic()

    def show(text: str) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at >= PROGRESS_LINE_EVERY_S:
            shown_at = time.monotonic()
            console.print(styled(text), soft_wrap=True)

    yield show
