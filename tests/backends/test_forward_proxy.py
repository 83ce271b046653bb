"""A laptop reports through Tinyproxy to a console behind nginx, whose certificate is from a private CA."""

import pytest

from tests.backends.programs import build_tls_proxy_config
from tests.support.fleet import list_items, send_call
from tests.support.polling import find_free_port, wait_until
from tests.support.proxy import Tunnel, issue_certificate
from tests.support.sidecar import FLEET_TOKEN

pytestmark = pytest.mark.backend

# Tinyproxy has no table of hosts, so an upstream tunnel takes the place of DNS.
TINYPROXY_CONFIG = """
Listen 127.0.0.1
Port {port}
Timeout 60
BasicAuth laptop proxypassword
Upstream http 127.0.0.1:{tunnel_port}
"""


def test_reports_go_through_the_proxy_once_its_password_is_right(
    fleet, launch_server, launch_nginx, start_sidecar, tmp_path, home_env
):
    console, tls_port, proxy_port = fleet.start_console(), find_free_port(), find_free_port()
    pki = issue_certificate(tmp_path, "console.test")
    launch_nginx(build_tls_proxy_config(tls_port, console, pki), tls_port)
    tunnel = Tunnel(tls_port)
    config = TINYPROXY_CONFIG.format(port=proxy_port, tunnel_port=tunnel.server_address[1])
    (tmp_path / "tinyproxy.conf").write_text(config)
    launch_server("tinyproxy", "-d", "-c", "tinyproxy.conf", port=proxy_port)

    def start_laptop(password):
        env = {"https_proxy": f"http://laptop:{password}@127.0.0.1:{proxy_port}", "no_proxy": "corp.test"}
        env |= {"SSL_CERT_FILE": pki.ca, "SANDBOX_ESCAPE_FLEET_TOKEN": FLEET_TOKEN}
        return start_sidecar("--console=https://console.test", env=env | home_env)

    laptop = start_laptop("wrongpassword")
    assert send_call(laptop, "cat /etc/shadow") == 1
    wait_until(lambda: "the proxy answered HTTP 40" in "".join(laptop.log_lines), lambda: laptop.log_lines)
    laptop.stop()
    assert ("wrongpassword" in "".join(laptop.log_lines), tunnel.request_heads) == (False, [])

    start_laptop("proxypassword")
    wait_until(lambda: list_items(console, "findings"), "the finding")
    tunnel.stop()
    assert tunnel.request_heads[0].startswith("CONNECT console.test:443 ")
    assert FLEET_TOKEN not in "".join(tunnel.request_heads)
