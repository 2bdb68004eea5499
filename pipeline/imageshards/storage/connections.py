"""urllib3's connections, with what it lacks: one deadline for a whole request, and a guard on addresses."""

import contextlib
import errno
import functools
import http.client
import io
import ipaddress
import socket
import ssl
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import metadata
from typing import Any
from urllib.parse import unquote

import certifi
import urllib3
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import parse_url

from imageshards.rows import Unusable
from imageshards.storage.base import StorageError

AGENT = "imageshards"
BROKEN = (OSError, EOFError, http.client.HTTPException, urllib3.exceptions.HTTPError)
Reply = urllib3.BaseHTTPResponse
_PORTS = {"http": 80, "https": 443}
_HOSTS_WITH_IDLE_CONNECTIONS = 64  # each connection holds a file descriptor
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

    def credentials(self, header: str) -> dict[str, str]:
        name, _, password = map(unquote, (self.user or "").partition(":"))
        made = urllib3.make_headers(basic_auth=f"{name}:{password}", basic_auth_encoding="utf-8")
        return {header: made["authorization"]} if self.user else {}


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
        """Stops the clock during a wait that is ours, and not the host's."""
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
                plain.settimeout(limit.left())
                return plain.dup()
        except OSError as error:
            errors[family] = error
    # Many machines lack IPv6, so its errors say nothing about their network.
    raise errors.get(socket.AF_INET) or OSError(None, "it has only IPv6 addresses, and none answers")


def _proxy_for(scheme: str, host: str) -> Url | None:
    proxies = urllib.request.getproxies_environment()
    text = proxies.get(scheme) or proxies.get("all")
    if not text or urllib.request.proxy_bypass_environment(host, proxies):  # type: ignore[attr-defined]
        return None
    try:
        return Url.parse(text if "://" in text else f"http://{text}")
    except Unusable:
        raise StorageError(
            f"The proxy for {scheme}:// is not at an http:// or https:// address. Fix "
            f"{scheme.upper()}_PROXY or ALL_PROXY, or name {host} in NO_PROXY."
        ) from None


@dataclass
class _Request:
    """The one that this thread is making. urllib3 has no way to pass it to a connection."""

    url: Url
    proxy: Url | None
    allow_private: bool
    deadline: Deadline
    is_connecting: bool = False

    def _addresses(self, limit: Deadline) -> list[Any]:
        _, name, port = self.url.origin
        try:
            found = look_up(name, port, limit.left())
        except OSError as error:
            if self.proxy and error.strerror:
                error.strerror += ". If only the proxy knows its address, give --allow_private_hosts"
            raise
        # The socket is given the very address that was checked, so a second answer from DNS cannot differ.
        allowed = [entry for entry in found if self.allow_private or is_public(entry[4][0])]
        if not allowed:
            detail = f"{name} is at {found[0][4][0]}, which needs --allow_private_hosts"
            raise Unusable("private_address", detail)
        return allowed

    @property
    def needs_own_tunnel(self) -> bool:
        """A proxy would look a name up again. Over https, the certificate proves that it found the same."""
        return bool(self.proxy) and self.url.origin[0] == "http" and not self.allow_private

    def open_socket(self) -> socket.socket:
        """Connects to the host, or to the proxy if there is one. It never goes round a proxy."""
        limit = Deadline(min(self.deadline.left(), self.deadline.seconds / 3))
        addresses = [] if self.proxy and self.allow_private else self._addresses(limit)
        if not (proxy := self.proxy):
            return _dial(addresses, limit)
        try:
            plain = _dial(look_up(*proxy.origin[1:], limit.left()), limit)
        except OSError as error:  # with this number, the job takes the network to be down, and no host
            raise OSError(
                errno.ENETUNREACH, f"the proxy {proxy.host}: {error.strerror or 'timed out'}"
            ) from error
        return self._tunnel(plain, proxy, addresses[0][4][0]) if self.needs_own_tunnel else plain

    def _tunnel(self, plain: socket.socket, proxy: Url, address: str) -> socket.socket:
        link = (
            _tls().wrap_socket(plain, server_hostname=proxy.origin[1])
            if proxy.origin[0] == "https"
            else plain
        )
        target = f"{f'[{address}]' if ':' in address else address}:{self.url.origin[2]}"
        headers = {"Host": target, **proxy.credentials("Proxy-Authorization")}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(link).sendall(f"CONNECT {target} HTTP/1.1\r\n{lines}\r\n".encode())
            with _Response(link, method="CONNECT") as reply:
                reply.begin()
            on_failure.pop_all()
        return link

    def check_status(self, status: int) -> None:
        if self.proxy and status == 407:
            raise StorageError(f"The proxy {self.proxy.host} answered 407: it needs a user and a password.")
        if self.proxy and self.is_connecting and status != 200:
            hint = ". For http:// images it may need --allow_private_hosts" * self.needs_own_tunnel
            raise OSError(None, f"the proxy {self.proxy.host} answered {status}{hint}")


_request: ContextVar[_Request] = ContextVar("request")


class _Wire(io.RawIOBase):
    """Reads a socket. A timeout alone would start again with every byte that drips in."""

    def __init__(self, link: socket.socket, request: _Request) -> None:
        self._link, self._file, self._request = link, link.makefile("rb", buffering=0), request

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int | None:
        self._link.settimeout(self._request.deadline.left())
        return self._file.readinto(buffer)

    def close(self) -> None:
        self._file.close()
        super().close()


class _Response(http.client.HTTPResponse):
    def __init__(self, link: socket.socket, *args: Any, **more: Any) -> None:
        super().__init__(link, *args, **more)
        self.fp.close()
        self.fp = io.BufferedReader(_Wire(link, _request.get()))

    def _read_status(self) -> tuple[str, int, str]:
        version, status, reason = super()._read_status()  # type: ignore[misc]
        _request.get().check_status(status)
        return version, 100 if status < 200 else status, reason  # only a 100 is skipped, and not 103's hints


class _Connection(HTTPConnection):
    response_class = _Response

    def _new_conn(self) -> socket.socket:
        return _request.get().open_socket()

    def connect(self) -> None:
        request = _request.get()
        request.is_connecting = True
        try:
            super().connect()
        except BROKEN as error:
            raise NoConnection from error
        finally:
            request.is_connecting = False


class _SecureConnection(_Connection, HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _Connection


class _SecurePool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SecureConnection


class Connections:
    """The idle connections of one job in one process."""

    def __init__(self, allow_private: bool, most_for_a_host: int) -> None:
        self._allow_private, self._most = allow_private, most_for_a_host
        self._proxy_for = functools.lru_cache(4096)(_proxy_for)  # reading the environment takes 0.15 ms
        self._managers: dict[Url | None, urllib3.PoolManager] = {}
        self._lock = threading.Lock()

    def _manager(self, proxy: Url | None) -> urllib3.PoolManager:
        if not (manager := self._managers.get(proxy)):
            settings: Any = {
                "num_pools": _HOSTS_WITH_IDLE_CONNECTIONS,
                "maxsize": self._most,
                "ssl_context": _tls(),
            }
            if proxy:
                headers = proxy.credentials("Proxy-Authorization")
                manager = urllib3.ProxyManager(
                    str(proxy), proxy_headers=headers, proxy_ssl_context=_tls(), **settings
                )
            else:
                manager = urllib3.PoolManager(**settings)
            manager.pool_classes_by_scheme = {"http": _Pool, "https": _SecurePool}
        return self._managers.setdefault(proxy, manager)

    @contextlib.contextmanager
    def request(self, method: str, url: Url, headers: dict[str, str], deadline: Deadline) -> Iterator[Reply]:
        """Yields the reply. Raises `NoConnection`, or one of `BROKEN` if the exchange fails."""
        headers = {"User-Agent": _user_agent(), **headers, **url.credentials("Authorization")}
        proxy = self._proxy_for(url.origin[0], url.host)
        _request.set(request := _Request(url, proxy, self._allow_private, deadline))
        with self._lock:  # or every thread would load the certificates at the start
            manager = self._manager(None if request.needs_own_tunnel else request.proxy)
        streaming = {"preload_content": False, "retries": False, "redirect": False}
        settings: Any = {"headers": headers, "timeout": deadline.left(), **streaming}
        if isinstance(manager, urllib3.ProxyManager):
            reply = manager.urlopen(method, str(url), **settings)
        else:  # the manager would parse the URL twice more, which is a fifth of a request's time
            scheme, name, port = url.origin
            pool = manager.connection_from_host(name, port, scheme)
            reply = pool.urlopen(method, url.target, assert_same_host=False, **settings)
        try:
            yield reply
        finally:
            # What is left of it is read if that is quick, so that the connection can take another request.
            request.deadline = Deadline(min(1, deadline.seconds / 10))
            with contextlib.suppress(*BROKEN, RuntimeError):
                reply.read(1 << 16, decode_content=False)
            reply.close()
            reply.release_conn()
