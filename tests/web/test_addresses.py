import socket
from types import SimpleNamespace

import psutil
import segno

from tepal.web.addresses import format_qr_code, list_url_hosts


def test_wildcard_address_lists_active_interfaces_with_wifi_first(monkeypatch):
    addresses = {
        "lo": "127.0.0.1",
        "docker0": "172.17.0.1",
        "vpn": "10.8.0.2",
        "down": "192.168.0.9",
        "unconfigured": "169.254.3.4",
        "wifi": "192.168.1.20",
    }
    entries = {
        name: [SimpleNamespace(family=socket.AF_INET, address=address)]
        for name, address in addresses.items()
    }
    statuses = {name: SimpleNamespace(isup=name != "down") for name in addresses}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: statuses)
    assert list_url_hosts("0.0.0.0") == ["192.168.1.20", "10.8.0.2", "172.17.0.1"]
    assert list_url_hosts("::") == ["localhost"]
    assert list_url_hosts("::1") == ["[::1]"]


def test_qr_code_draws_light_modules_in_white_on_black():
    url = "http://192.168.1.20:8000/#key=abc"
    rows = []
    for line in format_qr_code(url, use_colours=True).splitlines():
        assert line.startswith("\x1b[97;40m") and line.endswith("\x1b[0m")
        rows += [[int(block not in light) for block in line[8:-4]] for light in ("▀█", "▄█")]
    assert rows[:-1] == list(map(list, segno.make_qr(url).matrix_iter()))
