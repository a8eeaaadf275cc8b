"""Where calls and tokens go, and what is said when they fail."""

import socket
from urllib.parse import parse_qs

import pytest

from forewarn_cli.client.control import ControlClient
from forewarn_control.identity.entra import EntraGate
from forewarn_sim.azure.serving import Authority, LoopbackServer, Response
from tests.rigs.http.api import Served
from tests.rigs.http.cli import HOSTILE, Cli
from tests.rigs.http.fake_azure.az import FakeAz
from tests.rigs.http.fake_azure.entra import FakeEntra

HOLD = ("hold", "*", "--for", "1h", "--reason", "Test")


class Recorder:
    def __init__(self, answer):
        self.answer, self.requests = answer, []

    def __call__(self, request):
        self.requests.append(request)
        return self.answer


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def entra(authority):
    with FakeEntra(authority) as entra:
        yield entra


@pytest.fixture(autouse=True)
def az(tmp_path, monkeypatch, authority, entra):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.ca_file))
    monkeypatch.setenv("FOREWARN_AUDIENCE", entra.audience)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    az = FakeAz(tmp_path, monkeypatch)
    az.gives(entra.token("p", user="on-call", roles=["Operator"]))
    return az


@pytest.fixture
def remote(world, authority, entra):
    """The control plane as it is deployed: behind TLS, and checking tokens."""
    world.scale_set(2)
    gate = EntraGate(entra.url, entra.tenant_id, entra.client_id)
    with Served(world.plane, gate, tls=authority) as server:
        yield Cli(server.url)


def test_history_names_the_person_who_is_signed_in_to_az(remote, az, entra, tmp_path):
    (tmp_path / "netrc").write_text("default login someone password else")
    remote(*HOLD, NETRC=str(tmp_path / "netrc"))
    assert [record["actor"] for record in remote.json("history")] == ["on-call"]
    assert az.calls[0] == f"account get-access-token --output json --resource {entra.audience}"


def test_a_token_is_kept_until_it_is_about_to_expire(remote, az, entra):
    az.gives(entra.token("p", user="first", roles=["Reader"]), life_s=30)
    client = ControlClient(remote.url, f"{entra.audience}/.default")
    assert client.get("me")["name"] == "first"
    az.gives(entra.token("p", user="second", roles=["Reader"]))
    assert [client.get("me")["name"] for _ in range(3)] == ["second"] * 3
    assert len(az.calls) == 2


@pytest.mark.parametrize("kind", ["secret", "workload"])
def test_a_pipeline_signs_in_from_its_environment(remote, az, entra, authority, tmp_path, kind):
    sent = {}

    def login(request):
        if request.method == "GET":
            tenant = f"{server.url}/adfs"
            endpoints = {
                f"{name}_endpoint": f"{tenant}/token" for name in ("authorization", "token")
            }
            return Response.json({**endpoints, "issuer": tenant})
        sent.update(parse_qs(request.body.decode()))
        token = entra.token("p", roles=["Operator"])
        return Response.json({"access_token": token, "expires_in": 3600, "token_type": "Bearer"})

    (tmp_path / "federated").write_text("proof")
    proof = {
        "secret": {"AZURE_CLIENT_SECRET": "proof"},
        "workload": {"AZURE_FEDERATED_TOKEN_FILE": str(tmp_path / "federated")},
    }
    with LoopbackServer(login, tls=authority) as server:
        # For any other tenant, the SDK first asks Microsoft whether it knows this authority.
        app = {"AZURE_CLIENT_ID": "app", "AZURE_TENANT_ID": "adfs"}
        placed = remote.json(*HOLD, AZURE_AUTHORITY_HOST=server.url, **app, **proof[kind])
    assert placed["hold"]["actor"].startswith("app:")
    assert ["proof"] in sent.values()
    assert az.calls == []


def test_a_pipelines_broken_sign_in_does_not_become_someone_elses(remote, az):
    assert "Check the AZURE_* variables" in remote.error("status", AZURE_CLIENT_SECRET="x")
    assert az.calls == []


@pytest.mark.parametrize(
    ("said", "remedy"),
    [
        ("ERROR: Please run 'az login' to setup account.", "Run `az login --scope api://"),
        ("ERROR: AADSTS700082: The refresh token has expired. Trace ID: 1\nMore", "Run `az login"),
        ("ERROR: AADSTS500011: The resource principal was not found.", "Check --audience"),
    ],
)
def test_a_failed_sign_in_gives_its_remedy_and_tries_no_managed_identity(remote, az, said, remedy):
    az.fails(said)
    metadata = Recorder(Response.json({}))
    with LoopbackServer(metadata) as server:
        assert remedy in remote.error("status", AZURE_POD_IDENTITY_AUTHORITY_HOST=server.url)
    assert metadata.requests == []


def test_without_az_it_says_to_install_it(remote, tmp_path):
    assert "needs the Azure CLI" in remote.error("status", PATH=str(tmp_path))


def test_a_refused_token_gives_its_remedy(remote, az, entra):
    az.gives(entra.sign({**entra.claims("p", roles=["Reader"]), "exp": 1}))
    assert "The token has expired. Run `az login`" in remote.error("status")
    az.gives(entra.token("p", resource="api://other", roles=["Reader"]))
    assert f"must be {entra.audience}. Give that as --audience." in remote.error("status")
    az.gives(entra.token("p", roles=["Reader"]))
    assert "needs the app role Operator" in remote.error(*HOLD)


def test_https_needs_an_audience_and_a_trusted_certificate(remote):
    assert "needs --audience" in remote.error("status", code=2, FOREWARN_AUDIENCE=None)
    assert "No trusted TLS connection" in remote.error("status", REQUESTS_CA_BUNDLE=None)


def test_plain_http_takes_no_token_and_no_proxy(az):
    target, proxy = Recorder(Response.json({})), Recorder(None)
    with LoopbackServer(target) as server, LoopbackServer(proxy) as other:
        Cli(server.url).json("status", http_proxy=other.url, no_proxy=None, NO_PROXY=None)
    [request] = target.requests
    assert "authorization" not in map(str.lower, request.headers)
    assert proxy.requests == az.calls == []


def test_a_redirect_is_not_followed(authority):
    elsewhere = Recorder(Response.json({}))
    with LoopbackServer(elsewhere, tls=authority) as other:
        redirect = Recorder(Response.json({}, 307, {"Location": other.url}))
        with LoopbackServer(redirect, tls=authority) as server:
            assert "answered with a redirect" in Cli(server.url).error("status")
    assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("url", "said"),
    [
        (None, "with --url or FOREWARN_URL"),
        ("http://forewarn.example", "Plain http is only for loopback"),
        ("http://127.0.0.1.example", "Plain http is only for loopback"),
        ("http://localhost:hunter2@forewarn.example", "must look like https://"),
        ("http://forewarn.example\\@127.0.0.1", "must look like https://"),
        ("forewarn.example", "must look like https://"),
        ("http://127.0.0.1:99999", "must look like https://"),
    ],
)
def test_a_bad_address_is_refused_before_any_call(url, said, monkeypatch):
    monkeypatch.setattr(ControlClient, "send", lambda *_: pytest.fail("it made a call"))
    error = Cli(url).error("status", code=2)
    assert said in error
    assert "hunter2" not in error


def test_an_address_is_read_as_people_paste_it(cli):
    assert Cli(f" {cli.url.upper()}/\n").json("status")["groups"] == []
    assert "Give --url with no path" in Cli(f"{cli.url}/api").error("status")


def test_a_server_that_is_not_there_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        assert f"Nothing answers at {url}. Check the address" in Cli(url).error(*HOLD)


@pytest.mark.parametrize(
    ("answer", "words", "said"),
    [
        (None, ["status"], "did not finish its answer. Try again."),
        (None, ["forget", "web_0"], "may have acted"),
        (Response(502, b"<html>"), ["status"], "HTTP 502. Try again"),
        (Response(200, b"<html>"), ["status", "--json"], "not as Forewarn does"),
        (Response.json({"a": 1}), ["status"], "cannot read the answer"),
        (Response.json([]), ["history"], "cannot read the answer"),
        (Response.json({"reason": "r", "message": HOSTILE}, 409), HOLD, "\ufffd[2J[bold red]x[/]"),
    ],
)
def test_a_strange_answer_is_one_sentence(answer, words, said):
    with LoopbackServer(Recorder(answer)) as server:
        assert said in Cli(server.url).error(*words)
