import pytest
from yarl import URL

from sandbox_escape.proxy import get_proxy


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://console.example", "http://secure.example:3128"),
        ("http://console.example", "http://plain.example:8080"),
        ("https://console.corp.example", None),
        ("https://notcorp.example", "http://secure.example:3128"),
        ("https://idp.example:8443", None),
        ("https://idp.example", "http://secure.example:3128"),
        ("https://10.1.2.3", None),
        ("https://11.1.2.3", "http://secure.example:3128"),
        *((f"http://{host}:8080", None) for host in ("localhost", "LOCALHOST.", "127.0.0.2", "[::1]")),
    ],
)
def test_proxy_selection(monkeypatch, url, expected):
    monkeypatch.setenv("https_proxy", "secure.example:3128")
    monkeypatch.setenv("http_proxy", "http://plain.example:8080")
    monkeypatch.setenv("no_proxy", ".corp.example, idp.example:8443,10.0.0.0/8")
    assert get_proxy(URL(url)) == (expected and URL(expected))
