"""The URLs at which other devices reach a server, and their QR code."""

import io
import ipaddress
import socket

import psutil
import segno

# Wi-Fi routers and hotspots use the first range most, and container bridges the last.
_PREFERRED_PREFIXES = ("192.168.", "172.20.10.", "10.")
_WHITE_ON_BLACK, _RESET = "\x1b[97;40m", "\x1b[0m"


def list_url_hosts(address: str) -> list[str]:
    """Return the URL hosts of a socket bound to `address`, the likeliest to work first.

    A wildcard address gives those of the network interfaces: phones rarely resolve a host name.
    """
    addresses = [address]
    if (bound := ipaddress.ip_address(address)).is_unspecified:
        family = socket.AF_INET if bound.version == 4 else socket.AF_INET6
        addresses = _list_interface_addresses(family) or ["localhost"]
    return [f"[{host}]" if ":" in host else host for host in addresses]


def _list_interface_addresses(family: socket.AddressFamily) -> list[str]:
    active_names = {name for name, status in psutil.net_if_stats().items() if status.isup}
    addresses = [
        ipaddress.ip_address(entry.address)
        for name, entries in psutil.net_if_addrs().items()
        for entry in entries
        if name in active_names and entry.family == family
    ]
    hosts = [str(host) for host in addresses if not (host.is_loopback or host.is_link_local)]
    return sorted(hosts, key=lambda host: [not host.startswith(p) for p in _PREFERRED_PREFIXES])


def format_qr_code(url: str, *, use_colours: bool) -> str:
    """Return `url` as a QR code whose light modules are block characters.

    `use_colours` sets white on black, so that a terminal with a light theme does not invert it.
    """
    segno.make_qr(url).terminal(buffer := io.StringIO(), compact=True)
    template = f"{_WHITE_ON_BLACK}{{}}{_RESET}" if use_colours else "{}"
    return "\n".join(map(template.format, buffer.getvalue().splitlines()))
