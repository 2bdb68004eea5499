"""The proxy that HTTPS_PROXY, HTTP_PROXY and NO_PROXY name for a host."""

import base64
import urllib.request
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from urllib3.util import parse_url


def basic_authorization(user: str) -> str:
    pair = unquote_to_bytes(user if ":" in user else f"{user}:")
    return f"Basic {base64.b64encode(pair).decode()}"


@dataclass(frozen=True)
class Proxy:
    name: str
    port: int
    header_lines: str


def proxy_for(scheme: str, host: str) -> Proxy | None:
    """Only a proxy that is spoken to in plain HTTP is used, as nearly all are."""
    proxies = urllib.request.getproxies_environment()
    text = proxies.get(scheme)
    if not text or urllib.request.proxy_bypass_environment(host, proxies):  # type: ignore[attr-defined]
        return None
    try:
        parts = parse_url(text if "://" in text else f"http://{text}")
    except ValueError:
        return None
    if parts.scheme != "http" or not parts.host:
        return None
    lines = f"Proxy-Authorization: {basic_authorization(parts.auth)}\r\n" if parts.auth else ""
    return Proxy(parts.host.strip("[]"), parts.port or 80, lines)
