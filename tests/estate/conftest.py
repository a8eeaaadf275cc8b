import pytest

from tests.rigs.http.estate import running_estate


@pytest.fixture
def estate(tmp_path, monkeypatch):
    with running_estate(tmp_path, monkeypatch) as estate:
        yield estate
        restarts = len(estate.arm.calls("restart"))
        assert sum(vm.restarts for vm in estate.arm.every_vm()) <= restarts


@pytest.fixture
def config(tmp_path):
    """Writes a config folder, and gives the words that enrol prod/web with it."""

    def write(text="", **files):
        folder = tmp_path / "config"
        for name, content in {"agent.toml": text, **files}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return "prod/web", "--config", folder

    return write


@pytest.fixture(params=[False, True], ids=["uniform", "flexible"])
def flexible(request):
    return request.param
