"""What a process knows about web hosts: how busy each is, which are dead, and whether the network is down."""

import contextlib
import dataclasses
import errno
import math
import os
import socket
import threading
import time
import weakref
from collections.abc import Iterator, MutableMapping

import cachetools
from urllib3.exceptions import ReadTimeoutError

from imageshards.rows import Unusable
from imageshards.storage import connections
from imageshards.storage.base import StorageError, WebRules, patience
from imageshards.storage.connections import BROKEN, Connections, Deadline, NoConnection, Origin, Reply, Url
from imageshards.storage.remote import may_pass

_GOOD_URLS_KEPT = 5
_NEVER = -math.inf


class FailedRequest(Unusable):
    """A request that got no reply, or one that says to come back later. Another may fare better."""

    def __init__(self, reason: str, detail: str, url: Url, wait: float = 0, cause: object = None) -> None:
        super().__init__(reason, detail)
        self.url, self.wait = url, wait  # `wait` is the Retry-After
        self.cause = cause  # why there was no connection, if there was none


class _Host:
    """A host's health, which over http may differ from that over https."""

    def __init__(self, url: Url) -> None:
        self.inquiry = threading.Lock()  # one thread finds out whether it is alive, and the others wait
        self.probe = dataclasses.replace(url, target="/", user=None)  # later, a URL that has answered
        self.answered_at = self.returned_at = _NEVER
        self.death: tuple[str, str] | None = None  # the reason and detail for its rows
        self.next_try = _NEVER


class Hosts:
    def __init__(self, rules: WebRules) -> None:
        self._rules = rules
        self._connections = Connections(rules.allow_private_hosts, rules.connections)
        self._lock = threading.Lock()
        self._known: cachetools.LRUCache[Origin, _Host] = cachetools.LRUCache(20_000)
        self._slots: MutableMapping[str, threading.Semaphore] = weakref.WeakValueDictionary()
        # The hosts that answered last. While one of them does, the network works.
        self._good_urls: cachetools.LRUCache[str, Url] = cachetools.LRUCache(_GOOD_URLS_KEPT)
        self._answered_at = _NEVER
        self._offline_since: float | None = None
        for good_url in rules.good_urls:
            with contextlib.suppress(Unusable):
                self._note_answer(Url.parse(good_url), now=0)

    def _host(self, url: Url) -> _Host:
        with self._lock:
            if not (host := self._known.get(url.origin)):
                host = self._known[url.origin] = _Host(url)
            return host

    def _note_answer(self, url: Url, now: float) -> None:
        host = self._host(url)
        host.probe, host.answered_at, host.death = url, now, None
        with self._lock:
            self._good_urls[url.host] = url
            self._answered_at, self._offline_since = now, None

    @contextlib.contextmanager
    def request(self, method: str, url: Url, headers: dict[str, str], deadline: Deadline) -> Iterator[Reply]:
        """Yields the reply, within the host's connection limit. Raises `FailedRequest`."""
        with self._lock:
            if not (slots := self._slots.get(url.host)):
                slots = self._slots[url.host] = threading.Semaphore(self._rules.connections_to(url.host))
        with deadline.paused():
            slots.acquire()
        try:
            agent = {"User-Agent": self._rules.user_agent} if self._rules.user_agent else {}
            with self._connections.request(method, url, headers | agent, deadline) as reply:
                if not may_pass(reply.status):
                    self._note_answer(url, time.monotonic())
                yield reply
        except NoConnection as error:
            cause = error.__cause__
            why = getattr(cause, "verify_message", None) or getattr(cause, "strerror", None) or "timed out"
            raise FailedRequest(
                "unreachable", f"no connection to {url.host}: {why}", url, cause=cause
            ) from error
        except (TimeoutError, ReadTimeoutError) as error:
            detail = f"{url.host} took over {deadline.seconds:g} seconds (--download_timeout)"
            raise FailedRequest("timed_out", detail, url) from error
        except BROKEN as error:
            raise FailedRequest(
                "server_error", f"{url.host} broke off ({type(error).__name__})", url
            ) from error
        finally:
            slots.release()

    def check_alive(self, url: Url) -> None:
        """Raises `Unusable` for a dead host, except for one row now and then, which tries it again."""
        host = self._host(url)
        if death := host.death:
            if time.monotonic() < host.next_try:
                raise Unusable(*death)
            host.next_try = time.monotonic() + self._rules.timeout

    def is_dead(self, url: Url) -> bool:
        return self._host(url).death is not None

    def wait_for(self, failure: FailedRequest, asked_at: float) -> bool:
        """Finds out whose fault a failure is. True if its host was away and is back, so the row is blameless.

        A host is dead if it is silent while others answer. If none answers, this waits, then fails the job.
        """
        host, start = self._host(failure.url), time.monotonic()
        time.sleep(failure.wait)
        with host.inquiry:
            self._check_online(failure)
            if not host.death and host.answered_at < start and not self._answers(host.probe):
                self._watch(host, failure, start)
            return not host.death and host.returned_at > asked_at

    def _watch(self, host: _Host, failure: FailedRequest, start: float) -> None:
        """Returns when a silent host is back or dead."""
        timeout = self._rules.timeout
        pause = max(failure.wait, min(1, timeout / 10, patience() / 10))
        grace = 0 if host.answered_at == _NEVER else min(timeout, patience())  # it may be restarting
        alone_since = None
        while True:
            probed_at = time.monotonic()
            time.sleep(pause)
            # Its silence counts only if the network worked both before and after a probe.
            if not self._network_works(failure, since=probed_at):
                alone_since = None
                self._offline_since = self._offline_since or probed_at
            elif alone_since is None:
                alone_since, self._offline_since = time.monotonic(), None
            elif host.answered_at < start and time.monotonic() - alone_since >= grace:
                host.death, host.next_try = (failure.reason, failure.detail), time.monotonic() + timeout
                return
            if host.answered_at > start or self._answers(host.probe):
                host.returned_at = time.monotonic()
                return
            self._check_online(failure)

    def _answers(self, url: Url) -> bool:
        seconds = self._rules.timeout / (3 if self._host(url).answered_at == _NEVER else 1)
        with contextlib.suppress(Unusable), self.request("HEAD", url, {}, Deadline(seconds)) as reply:
            return not may_pass(reply.status)
        return False

    def _network_works(self, failure: FailedRequest, since: float) -> bool:
        with self._lock:
            good_urls = list(self._good_urls.values())
        if good_urls:
            return self._answered_at > since or any(map(self._answers, reversed(good_urls)))
        # No host has answered yet, as when only dead ones are left. Only this machine's own errors count.
        code = getattr(failure.cause, "errno", None)
        if isinstance(failure.cause, socket.gaierror):
            return code != socket.EAI_AGAIN or _resolver_works(self._rules.timeout / 3)
        return code not in (errno.ENETDOWN, errno.ENETUNREACH)

    def _check_online(self, failure: FailedRequest) -> None:
        if (since := self._offline_since) and time.monotonic() - since > patience():
            raise StorageError(
                f"No web host has answered for {patience():g} seconds ({failure.detail}). Check the network, "
                "and run the same command again: finished work is kept, and no row was rejected for this."
            )


def _resolver_works(seconds: float) -> bool:
    """A broken domain fails like an unreachable resolver. A name that cannot exist tells them apart."""
    try:
        connections.look_up("imageshards.invalid.", 80, seconds)
    except OSError as error:
        return error.errno not in (None, socket.EAI_AGAIN)
    return True


@cachetools.cached(cachetools.LRUCache(8), key=lambda rules: (os.getpid(), rules), lock=threading.Lock())
def hosts_for(rules: WebRules) -> Hosts:
    return Hosts(rules)
