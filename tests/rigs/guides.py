"""The steps that several of the manual's guides share."""

import io
import zipfile

import pytest

from tests.rigs.http.cli import Cli
from tests.rigs.http.estate import running_estate

CONTROL_URL = "https://forewarn-prod.azurewebsites.net"
AUDIENCE = "api://9b2f6c1e-7d4a-4c3b-8e5f-0a1b2c3d4e5f"


def save_context(page, folder):
    """In a folder of its own, so that no later command calls the page's made-up address."""
    cli, home = Cli(), {"XDG_CONFIG_HOME": str(folder / "contexts")}
    page.run("forewarn context add", lambda words: cli(*words[1:], **home).output)
    [saved] = cli.json("context", "list", **home)
    assert (saved["url"], saved["audience"], saved["current"]) == (CONTROL_URL, AUDIENCE, True)


def enroll(page, folder, add_vms, files, shown=lambda output: output):
    """Runs the page's next command beside `files`. Gives the VMs, and the package that they got."""
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    with pytest.MonkeyPatch.context() as patch, running_estate(folder, patch) as estate:
        patch.chdir(folder)
        vms = add_vms(estate)

        def forewarn(words):
            output = estate.cli(*words[1:], columns=100).stdout
            return shown(output.replace(estate.cli.url, CONTROL_URL))

        page.run("forewarn enroll", forewarn)
        assert [vm.restarts for vm in vms] == [0] * len(vms)
        [package] = {estate.packages[vm] for vm in vms}
        return vms, package


def lone_vms(*names):
    return lambda estate: [estate.arm.add_vm("prod", name) for name in names]


def last_paragraph(output):
    return output.rpartition("\n\n")[2]


def file_in(package, name):
    return zipfile.ZipFile(io.BytesIO(package)).read(f"config/{name}").decode()
