"""Detects an export target that is one of this process's own listeners."""

import socket
from collections.abc import Iterable
from ipaddress import ip_address

from sandbox_escape.export.target import ExportTarget
from sandbox_escape.receive.access import Address, ListenError


def find_matching_listener(target: ExportTarget, listeners: Iterable[Address | None]) -> Address | None:
    for listener in listeners:
        if listener and listener.port == target.url.port:
            listener_addresses = _resolve_host(listener.host)
            is_wildcard = any(ip_address(address).is_unspecified for address in listener_addresses)
            for address in _resolve_host(target.url.raw_host or ""):
                if (
                    address in listener_addresses
                    or ip_address(address).is_unspecified
                    or (is_wildcard and _is_local_address(address))
                ):
                    return listener
    return None


def _resolve_host(host: str) -> set[str]:
    try:
        return {str(address_info[4][0]).removeprefix("::ffff:") for address_info in socket.getaddrinfo(host, None)}
    except (OSError, UnicodeError):
        return set()  # A backend's host name may not resolve yet at startup.


def _is_local_address(address: str) -> bool:
    try:
        Address(address, 0).bind_socket().close()
    except ListenError:
        return False
    return True
