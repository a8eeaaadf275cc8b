import pytest

from forewarn_control.hosts.settings import SETTING_NAMES, AppSettings, SettingsError

GUID = "0a0b0c0d-0000-4000-8000-000000000001"
REQUIRED = {
    "FOREWARN_TENANT_ID": GUID,
    "FOREWARN_CLIENT_ID": GUID,
    "FOREWARN_SUBSCRIPTION_ID": GUID,
    "FOREWARN_IDENTITY_CLIENT_ID": GUID,
    "FOREWARN_TABLE_ENDPOINT": "https://account.table.core.windows.net/",
}


def test_every_missing_setting_is_named_at_once():
    with pytest.raises(SettingsError) as caught:
        AppSettings.read({"FOREWARN_TENANT_ID": " "})
    assert {name for name in SETTING_NAMES if f"{name} is not set" in str(caught.value)} == {
        *REQUIRED
    }


def test_the_defaults_are_the_public_cloud_with_no_write_role():
    settings = AppSettings.read(REQUIRED)
    assert settings.authority_url == "https://login.microsoftonline.com"
    assert settings.arm_url == "https://management.azure.com"
    assert (settings.history_days, settings.protection) == (400, False)


def test_values_may_be_spelt_as_bicep_and_people_spell_them():
    spelt = {
        "FOREWARN_TENANT_ID": f" {GUID.upper()}\r\n",
        "FOREWARN_ARM_URL": "https://management.usgovcloudapi.net/",
        "FOREWARN_PROTECTION": "True",
    }
    settings = AppSettings.read(REQUIRED | spelt)
    assert settings.tenant_id == GUID
    assert settings.arm_url == "https://management.usgovcloudapi.net"
    assert settings.protection


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("FOREWARN_TENANT_ID", "common"),
        ("FOREWARN_CLIENT_ID", f"api://{GUID}"),
        ("FOREWARN_AUTHORITY_URL", "http://127.0.0.1:1"),
        ("FOREWARN_ARM_URL", "management.azure.com"),
        ("FOREWARN_ARM_URL", "https://[secret]"),
        ("FOREWARN_TABLE_ENDPOINT", "https://account.table.core.windows.net/?sig=secret"),
        ("FOREWARN_HISTORY_DAYS", "-5"),
        ("FOREWARN_PROTECTION", "maybe"),
    ],
)
def test_a_bad_value_is_named_but_not_quoted(name, value):
    with pytest.raises(SettingsError, match=name) as caught:
        AppSettings.read(REQUIRED | {name: value})
    assert value not in str(caught.value)
    assert "secret" not in str(caught.value)
