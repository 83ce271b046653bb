"""Selects the forward proxy for a request to a console, a webhook or an identity provider."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from yarl import URL


def get_proxy(url: URL) -> URL | None:
    """Follows HTTPS_PROXY, HTTP_PROXY and NO_PROXY. Loopback never goes through a proxy.

    aiohttp's `trust_env` would proxy loopback, ignore the networks in NO_PROXY, and read `.netrc`.
    """
    proxies, host = getproxies_environment(), url.host or ""
    if not (proxy := proxies.get(url.scheme)) or is_loopback(host):
        return None
    if proxy_bypass_environment(f"{host}:{url.port}", proxies) or _is_in_listed_network(host, proxies.get("no", "")):
        return None
    return URL(proxy if "://" in proxy else f"http://{proxy}")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host.rstrip(".") == "localhost"


def _is_in_listed_network(host: str, no_proxy: str) -> bool:
    for entry in no_proxy.split(","):
        with suppress(ValueError):
            if ip_address(host) in ip_network(entry.strip(), strict=False):
                return True
    return False
