"""Listening beyond loopback. These hosts are only ever called on 127.0.0.1."""

import pytest
import requests
import trustme

from tests.support.waiting import wait_for

EVERYWHERE = ("--bind", "0.0.0.0")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("", ["tls_cert", "tls_key", "behind_proxy = true"]),
        ('[host]\ntls_cert = "jobyard.toml"\ntls_key = "absent.pem"', ["absent.pem", "PEM files"]),
    ],
)
def test_it_is_refused_in_clear_text(new_host, config, words):
    host = new_host(*EVERYWHERE, config=config).launch()
    wait_for(lambda: host.process.poll() is not None, 90)
    assert host.process.returncode == 1
    assert all(word in host.output for word in words)
    assert "Traceback" not in host.output


def test_it_works_with_tls_and_then_only_with_tls(new_host):
    host = new_host(*EVERYWHERE, config='[host]\ntls_cert = "cert.pem"\ntls_key = "key.pem"')
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(host.home / "cert.pem")
    certificate.private_key_pem.write_to_path(host.home / "key.pem")
    assert host.start().url.startswith("https://127.0.0.1:")
    with authority.cert_pem.tempfile() as trusted:
        assert host.request("GET", "/me", verify=trusted).json()["admin"]
    host.url = host.url.replace("https", "http")
    with pytest.raises(requests.ConnectionError):
        host.health()


def test_it_works_behind_a_proxy_and_believes_a_proxy_only_then(new_host, admin):
    proxied = new_host(*EVERYWHERE, config="[host]\nbehind_proxy = true").start()
    for host, scheme in ((proxied, "https:"), (admin, "http:")):
        link = host.request("POST", "/console/links", headers={"X-Forwarded-Proto": "https"})
        assert link.json()["url"].startswith(scheme)
