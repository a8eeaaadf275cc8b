"""The deployed app's settings. None of them turns sign-in off."""

import re
from collections.abc import Mapping
from typing import Annotated, Final, Self
from uuid import UUID

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from forewarn_contract.arm.client import ARM_URLS
from forewarn_control.services.plane import DEFAULT_HISTORY_DAYS

MAX_HISTORY_DAYS: Final = 3650


class SettingsError(Exception):
    """The app cannot start. The message names each setting at fault, and never its value."""


def _guid(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError:
        raise ValueError("must be a GUID") from None


def _https_url(text: str) -> str:
    if not re.fullmatch(r"https://[-.\w]+(:\d+)?(/[-.\w]*)*", text, re.IGNORECASE):
        raise ValueError("must be an https:// address with no query")
    return text.lower().rstrip("/")


Guid = Annotated[str, AfterValidator(_guid)]
HttpsUrl = Annotated[str, AfterValidator(_https_url)]


class AppSettings(BaseModel):
    model_config = ConfigDict(frozen=True, alias_generator=lambda name: f"FOREWARN_{name.upper()}")

    tenant_id: Guid
    # The control plane's app registration, which tokens must be issued for.
    client_id: Guid
    subscription_id: Guid
    # The user-assigned identity with which the app reaches Table Storage and ARM.
    identity_client_id: Guid
    table_endpoint: HttpsUrl
    authority_url: HttpsUrl = "https://login.microsoftonline.com"
    arm_url: HttpsUrl = ARM_URLS["AzureCloud"]
    history_days: int = Field(default=DEFAULT_HISTORY_DAYS, ge=1, le=MAX_HISTORY_DAYS)
    # Whether that identity has the role that writes scale-in protection.
    protection: bool = False

    @classmethod
    def read(cls, environment: Mapping[str, str]) -> Self:
        given = {name: environment.get(name, "").strip() for name in SETTING_NAMES}
        try:
            return cls.model_validate({name: value for name, value in given.items() if value})
        except ValidationError as error:
            faults = [
                f"{fault['loc'][0]} is not set"
                if fault["type"] == "missing"
                else f"{fault['loc'][0]}: {fault['msg'].removeprefix('Value error, ')}"
                for fault in error.errors()
            ]
            raise SettingsError(
                f"Forewarn cannot start until its app settings are mended: {'; '.join(faults)}."
            ) from None


SETTING_NAMES: Final = frozenset(str(field.alias) for field in AppSettings.model_fields.values())
