"""TLS, client certificates and passwords, against the real servers."""

import pytest

from benchmarks.workloads.cluster import ask
from benchmarks.workloads.clusters import etcd
from benchmarks.workloads.clusters.redis_sentinel import RedisSentinel
from benchmarks.workloads.rig import wait_until
from forewarn_sim.azure.serving import Authority

pytestmark = pytest.mark.system


def tls_files(cluster):
    authority = Authority(cluster.directory / "tls")
    return str(authority.ca_file), str(authority.server_file)


def test_etcd_moves_its_lead_only_for_the_right_password():
    with etcd.Etcd.running() as cluster:
        leader = cluster.leader()
        for path, body in {
            "user/add": {"name": "root", "password": "s3cret"},
            "role/add": {"name": "root"},
            "user/grant": {"user": "root", "role": "root"},
            "enable": {},
        }.items():
            assert ask(leader, etcd.PORT, f"POST /v3/auth/{path}", body, timeout_s=60)
        login = {"user": "root", "password_file": str(leader.write("password", "hunter2"))}
        refused = cluster.hook(leader, "drain", login)
        assert refused.returncode == 1 and "hunter2" not in refused.stdout
        leader.write("password", "s3cret")
        for hook in ("check", "drain", "ready"):
            done = cluster.hook(leader, hook, login)
            assert done.returncode == 0, done.stdout
        assert cluster.hook(leader, "leader", login).returncode == 1


def test_etcd_that_asks_for_a_client_certificate():
    with etcd.Etcd.built(1) as cluster:
        (host,), (ca, cert), url = cluster.hosts, tls_files(cluster), "https://127.0.0.1:2379"
        plain = [word for word in etcd.member(host, [host]) if "client-urls" not in word]
        urls = (f"--listen-client-urls={url}", f"--advertise-client-urls={url}")
        files = (f"--cert-file={cert}", f"--key-file={cert}", f"--trusted-ca-file={ca}")
        host.boots_with([*plain, *urls, *files, "--client-cert-auth"])
        host.start()
        trusting = {"url": url, "ca_file": ca}
        signed = {**trusting, "cert_file": cert, "key_file": cert}
        wait_until(lambda: cluster.hook(host, "check", signed).returncode == 0, "it passes", 0.5)
        assert cluster.hook(host, "health", trusting).returncode == 1


def test_redis_with_tls_a_user_and_another_password_for_sentinel():
    with RedisSentinel.built(1) as cluster:
        (host,), (ca, cert) = cluster.hosts, tls_files(cluster)
        tls = f"port 0\ntls-cert-file {cert}\ntls-key-file {cert}\ntls-ca-cert-file {ca}\n"
        server = host.write("redis.conf", f"{tls}tls-port 6379\nuser me on >one +@all\n")
        watch = "tls-replication yes\nrequirepass two\nsentinel monitor main 127.0.0.1 6379 1\n"
        sentinel = host.write("sentinel.conf", f"{tls}tls-port 26379\n{watch}")
        host.boots_with(["redis-server", server], ["redis-server", sentinel, "--sentinel"])
        host.start()
        settings = {
            **dict.fromkeys(("url", "sentinel_url"), "rediss://127.0.0.1"),
            "ca_file": ca,
            "cert_file": cert,
            "user": "me",
            "password_file": str(host.write("one", "one")),
            "sentinel_password_file": str(host.write("two", "two")),
        }
        wait_until(lambda: cluster.hook(host, "check", settings).returncode == 0, "it passes", 0.5)
        del settings["sentinel_password_file"]
        assert "did not accept the password" in cluster.hook(host, "check", settings).stdout
