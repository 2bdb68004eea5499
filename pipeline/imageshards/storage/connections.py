"""HTTP connections that keep to a deadline, reach only the addresses they may, and are used again."""

import contextlib
import functools
import io
import ipaddress
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from importlib import metadata
from typing import Any, NamedTuple

import certifi
from urllib3.util import parse_url

from imageshards.rows import Unusable
from imageshards.storage.proxies import Proxy, basic_authorization, proxy_for

AGENT = "imageshards"
BROKEN = (OSError, HTTPException)
_PORTS = {"http": 80, "https": 443}
_MOST_IDLE = 256  # of all hosts together: each holds a file descriptor
_NAT64 = ipaddress.ip_network("64:ff9b::/96")

Origin = tuple[str, str, int]  # scheme, host name, port


@dataclass(frozen=True, slots=True)
class Url:
    origin: Origin
    host: str  # with its port, if that is an unusual one
    target: str
    user: str | None

    @staticmethod
    def parse(text: str) -> "Url":
        try:
            parts = parse_url(text.strip())
            name = (parts.host or "").strip("[]")
            name.encode("idna")  # refuses what the resolver would
        except ValueError:
            raise Unusable("invalid_uri", "it is not a valid URL") from None  # the error quotes passwords
        if parts.scheme not in _PORTS or not name or not name.isprintable() or " " in name:
            raise Unusable("invalid_uri", "it is not a valid http(s) URL")
        port = parts.port or _PORTS[parts.scheme]
        host = f"{parts.host}" if port == _PORTS[parts.scheme] else f"{parts.host}:{port}"
        return Url((parts.scheme, name, port), host, parts.request_uri, parts.auth)

    def __str__(self) -> str:
        return f"{self.origin[0]}://{self.host}{self.target}"


class Deadline:
    """The end of the time for one download, whose every read is given only what is left."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self._end = seconds, time.monotonic() + seconds

    def left(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For waits that are ours, and not the host's."""
        start = time.monotonic()
        yield
        self._end += time.monotonic() - start


class NoConnection(Exception):
    """The host could not be reached, whatever the URL. `__cause__` says why."""


def is_public(address: str) -> bool:
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        ip = ip.ipv4_mapped or ip.sixtofour or (ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip)
    return ip.is_global and not (ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False))


def look_up(name: str, port: int, seconds: float) -> list[Any]:
    """A host's addresses. The resolver takes no timeout, so it is waited for from outside."""
    answer: Future[list[Any]] = Future()

    def ask() -> None:
        try:
            answer.set_result(socket.getaddrinfo(name, port, type=socket.SOCK_STREAM))
        except OSError as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return answer.result(seconds)


@functools.cache
def _tls() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(certifi.where())  # some builds of Python come with no authorities
    return context


@functools.cache
def _user_agent() -> str:
    try:
        version = metadata.version(AGENT)
    except metadata.PackageNotFoundError:
        version = "0"
    return f"{AGENT}/{version} (downloads listed images for a machine learning data set)"


def _dial(addresses: list[Any], limit: Deadline) -> socket.socket:
    # One address of each family comes first, for machines on which one family leads nowhere.
    ordered = sorted(
        addresses, key=lambda one: [other for other in addresses if other[0] == one[0]].index(one)
    )
    errors = {}
    for number, (family, kind, protocol, _, address) in enumerate(ordered, 1):
        try:
            with socket.socket(family, kind, protocol) as plain:
                plain.settimeout(limit.left() / (1 if number == len(ordered) else 2))
                plain.connect(address)
                plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return plain.dup()
        except OSError as error:
            errors[family] = error
    # Many machines lack IPv6, so its errors say nothing about their network.
    raise errors.get(socket.AF_INET) or OSError(None, "it has only IPv6 addresses, and none answers")


def _tunnel(proxy: Proxy, name: str, port: int, limit: Deadline) -> socket.socket:
    target = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
    head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{proxy.header_lines}\r\n"
    with _dial(look_up(proxy.name, proxy.port, limit.left()), limit) as plain:
        try:
            status = _Wire(plain, limit).ask("CONNECT", head.encode()).status
        except HTTPException as error:
            raise OSError(None, "it does not speak HTTP") from error
        if status != 200:
            hint = ". For http:// images it may need --allow_private_hosts" if port == 80 else ""
            raise OSError(None, f"it answered {status}{hint}")
        return plain.dup()


class _Link(NamedTuple):
    socket: socket.socket
    relay: Proxy | None = None  # if it leads to a proxy that takes whole URLs


class _Router:
    """Makes connections, directly or through a proxy. Where one way fails it tries the other."""

    def __init__(self, allow_private: bool) -> None:
        self._allow_private = allow_private
        self._relayed = False  # a host has been out of reach but through the proxy

    def _addresses(self, origin: Origin, proxy: Proxy | None, limit: Deadline) -> list[Any]:
        _, name, port = origin
        try:
            found = look_up(name, port, limit.left())
        except OSError as error:
            if proxy and self._allow_private:
                return []
            if proxy and error.strerror:
                error.strerror += ". If only the proxy knows its address, give --allow_private_hosts"
            raise
        # The socket is given the very address that was checked, so a second answer from DNS cannot differ.
        allowed = [entry for entry in found if self._allow_private or is_public(entry[4][0])]
        if not allowed:
            raise Unusable(
                "private_address", f"{name} is at {found[0][4][0]}, which needs --allow_private_hosts"
            )
        return allowed

    def _through(self, proxy: Proxy, origin: Origin, addresses: list[Any], limit: Deadline) -> _Link:
        scheme, name, port = origin
        try:
            if scheme == "https":  # its certificate proves that the proxy found the same host
                return _Link(_tunnel(proxy, name, port, limit))
            if not self._allow_private:
                return _Link(_tunnel(proxy, addresses[0][4][0], port, limit))
            return _Link(_dial(look_up(proxy.name, proxy.port, limit.left()), limit), proxy)
        except OSError as error:
            raise OSError(error.errno, f"the proxy {proxy.name}: {error.strerror or 'timed out'}") from error

    def _plain(self, url: Url, deadline: Deadline) -> _Link:
        def limit() -> Deadline:
            return Deadline(min(deadline.left(), deadline.seconds / 3))

        proxy, first_limit = proxy_for(url.origin[0], url.host), limit()
        addresses = self._addresses(url.origin, proxy, first_limit)
        if not proxy:
            return _Link(_dial(addresses, first_limit))
        # A relay's refusal looks like the host's own, and a proxy may not know a private host.
        is_relay = url.origin[0] == "http" and self._allow_private
        is_private = not all(is_public(entry[4][0]) for entry in addresses)
        if addresses and (is_private or (is_relay and not self._relayed)):
            with contextlib.suppress(OSError):
                return _Link(_dial(addresses, first_limit))
            if is_private:  # then only a tunnel tells a dead host from a proxy's refusal
                return _Link(_tunnel(proxy, *url.origin[1:], limit()))
            self._relayed, addresses = True, []
        try:
            return self._through(proxy, url.origin, addresses, limit())
        except OSError:
            with contextlib.suppress(OSError):
                return _Link(_dial(addresses, limit()))
            raise

    def connect(self, url: Url, deadline: Deadline) -> _Link:
        link = self._plain(url, deadline)
        if url.origin[0] != "https":
            return link
        with link.socket as plain:
            plain.settimeout(min(deadline.left(), deadline.seconds / 3))
            return _Link(_tls().wrap_socket(plain, server_hostname=url.origin[1]))


class _Wire(io.RawIOBase):
    """A socket for one request. A timeout alone would start again with every byte that drips in."""

    def __init__(self, connection: socket.socket, deadline: Deadline) -> None:
        self.socket, self._deadline = connection, deadline

    def makefile(self, mode: str) -> io.BufferedReader:  # all that `HTTPResponse` asks of a socket
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.socket.settimeout(self._deadline.left())
        return self.socket.recv_into(buffer)

    def ask(self, method: str, head: bytes) -> HTTPResponse:
        try:
            self.socket.settimeout(self._deadline.left())
            self.socket.sendall(head)
            reply = HTTPResponse(self, method=method)  # type: ignore[arg-type]
            while reply.headers is None or reply.status < 200:  # such as 103 Early Hints
                reply.headers = None  # type: ignore[assignment]
                reply.begin()
            return reply
        except BaseException:
            self.socket.close()
            raise

    def drained(self, reply: HTTPResponse) -> bool:
        """Reads what is left of a reply if that is quick, and says whether the socket can take another."""
        self._deadline = Deadline(min(1, self._deadline.seconds / 10))
        with contextlib.suppress(*BROKEN):
            if not reply.will_close and reply.length != 0:
                reply.read(1 << 16)
            return not reply.will_close and (reply.length == 0 or (reply.chunked and reply.isclosed()))
        return False


class Connections:
    """The idle connections of one job in one process."""

    def __init__(self, allow_private: bool) -> None:
        self._router = _Router(allow_private)
        self._idle: list[tuple[Origin, _Link]] = []
        self._lock = threading.Lock()

    def _take(self, url: Url) -> _Link | None:
        with self._lock:
            for place in reversed(range(len(self._idle))):
                if self._idle[place][0] == url.origin:
                    return self._idle.pop(place)[1]
        return None

    def _keep(self, url: Url, link: _Link) -> None:
        with self._lock:
            self._idle.append((url.origin, link))
            if len(self._idle) > _MOST_IDLE:
                self._idle.pop(0)[1].socket.close()

    @contextlib.contextmanager
    def request(
        self, method: str, url: Url, headers: dict[str, str], deadline: Deadline
    ) -> Iterator[HTTPResponse]:
        """Yields the reply. Raises `NoConnection`, or one of `BROKEN` if the exchange fails."""
        headers = {"Host": url.host, "User-Agent": _user_agent(), "Accept-Encoding": "identity", **headers}
        if url.user:
            headers["Authorization"] = basic_authorization(url.user)
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        link, wire, reply = self._ask(method, url, lines, deadline)
        try:
            yield reply
        except BROKEN:
            reply.will_close = True
            raise
        finally:
            if wire.drained(reply):
                self._keep(url, link)
            else:
                link.socket.close()

    def _ask(
        self, method: str, url: Url, lines: str, deadline: Deadline
    ) -> tuple[_Link, _Wire, HTTPResponse]:
        def over(link: _Link) -> tuple[_Link, _Wire, HTTPResponse]:
            target, more = (str(url), link.relay.header_lines) if link.relay else (url.target, "")
            head = f"{method} {target} HTTP/1.1\r\n{lines}{more}\r\n".encode("latin-1", "replace")
            wire = _Wire(link.socket, deadline)
            return link, wire, wire.ask(method, head)

        if idle := self._take(url):
            with contextlib.suppress(ConnectionError, ssl.SSLError):  # the host has closed it meanwhile
                return over(idle)
        try:
            link = self._router.connect(url, deadline)
        except OSError as error:
            raise NoConnection from error
        return over(link)
