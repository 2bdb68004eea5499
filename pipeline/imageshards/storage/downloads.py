"""Downloading the image at a row's URL: redirects, retries, and the reason when there is none to be had."""

import contextlib
import gzip
import hashlib
import random
import re
import time
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote, urljoin

from urllib3.exceptions import InvalidHeader
from urllib3.util import Retry

from imageshards.rows import Unusable
from imageshards.storage.base import Fetched, Reserve, WebRules, patience
from imageshards.storage.connections import AGENT, Deadline, Reply, Url
from imageshards.storage.hosts import FailedRequest, Hosts, hosts_for
from imageshards.storage.remote import Body, may_pass
from imageshards.storage.secrets import without_secrets

_MOST_REDIRECTS = 10
_ATTEMPTS = {"server_error": 6, "rate_limited": 8}  # the other failures are not tried again at once
_CONDITIONS = {"ETag": "If-None-Match", "Last-Modified": "If-Modified-Since"}
_OPT_OUTS = {"noai", "noimageai", "noindex", "noimageindex", "none"}
_RULES_WITH_VALUES = ("max-snippet", "max-image-preview", "max-video-preview", "unavailable_after")
_HTML = re.compile(
    rb"(?is)(?:\xef\xbb\xbf)?\s*(?:<\?xml.*?>\s*)?<(?:!doctype\s+html|html|head|body|script|meta)\b"
)
_PIECE = 1 << 18


def opt_out(headers: list[str]) -> str | None:
    """The X-Robots-Tag rule that closes an image to us. "NAME:" limits the rules after it to that agent."""
    for header in headers:
        agent = AGENT
        for rule in header.lower().split(","):
            name, colon, rest = map(str.strip, rule.partition(":"))
            if colon and name not in _RULES_WITH_VALUES and " " not in name:
                agent, rule = name, rest
            if agent in (AGENT, "*") and (found := _OPT_OUTS.intersection(rule.split())):
                return min(found)
    return None


def _refusal(reply: Reply, url: Url) -> Unusable:
    status, detail = reply.status, f"{url.host} answered {reply.status}"
    if may_pass(status):
        wait = 0.0
        with contextlib.suppress(InvalidHeader, ValueError, OverflowError):
            wait = Retry().parse_retry_after(reply.headers.get("Retry-After", "0"))
        detail += f", and asked for a wait of {wait:.0f} seconds" if wait else ""
        return FailedRequest("rate_limited" if status == 429 else "server_error", detail, url, wait)
    if status in (401, 402, 403, 451):
        return Unusable("forbidden", detail)
    return Unusable("not_found" if status in (204, 404, 410) else "server_error", detail)


def _redirected(url: Url, location: str) -> Url:
    try:
        # Header values are decoded as Latin-1, and servers put UTF-8 in this one.
        target = Url.parse(urljoin(str(url), quote(location, bytes(range(33, 127)), "latin-1")))
    except (Unusable, ValueError):
        raise Unusable("invalid_uri", f"{url.host} redirects to something that is no http(s) URL") from None
    return Url(target.origin, target.host, target.target, url.user) if target.origin == url.origin else target


@contextlib.contextmanager
def get(
    hosts: Hosts,
    url: Url,
    headers: Callable[[Url], dict[str, str]],
    deadline: Deadline,
    expected: tuple[int, ...],
) -> Iterator[tuple[Reply, Url]]:
    """Yields the reply at the end of the redirects, and its URL. Raises `Unusable` for another status."""
    for _ in range(_MOST_REDIRECTS + 1):
        hosts.check_alive(url)
        with hosts.request("GET", url, headers(url), deadline) as reply:
            if reply.status in expected:
                yield reply, url
                return
            if reply.status not in (301, 302, 303, 307, 308) or "Location" not in reply.headers:
                raise _refusal(reply, url)
        url = _redirected(url, reply.headers["Location"])
    raise Unusable("server_error", f"it redirects over {_MOST_REDIRECTS} times")


def pieces(reply: Reply) -> Iterator[bytes]:
    """A reply's content, a little at a time however well it is compressed."""
    stream: Any = reply
    if reply.headers.get("Content-Encoding", "").lower() in ("gzip", "x-gzip"):
        reply.decode_content = False  # urllib3 takes gzip that ends early for whole
        stream = gzip.GzipFile(fileobj=stream)
    try:
        yield from iter(partial(stream.read, _PIECE), b"")
    except zlib.error as error:
        raise EOFError from error


def length_of(reply: Reply) -> int:
    """The length that the host states, before any of the reply is read. 0 if it states none."""
    return reply.length_remaining or 0


def stated_version(reply: Reply) -> str:
    for name in _CONDITIONS:
        if value := reply.headers.get(name):
            return f"{name} {' '.join(value.split())}"
    return ""


def _mark(first: Url, final: Url) -> str:
    """What a version starts with if the URL redirects."""
    return (
        "" if first == final else f"@{hashlib.sha256(without_secrets(str(final)).encode()).hexdigest()[:16]} "
    )


class _Download:
    def __init__(self, known_version: str | None, limit: int, reserve: Reserve, rules: WebRules) -> None:
        self._known, self._reserve, self._rules = known_version, reserve, rules
        self._body = Body(limit, self._reserve_off_the_clock)

    def _reserve_off_the_clock(self, size: int) -> None:
        with self._deadline.paused():
            self._reserve(size)

    def _headers(self, first: Url, asked: Url) -> dict[str, str]:
        """A known version says nothing about a file at another address."""
        known, mark = self._known or "", _mark(first, asked)
        name, _, value = known.removeprefix(mark).partition(" ")
        condition = {_CONDITIONS[name]: value} if known.startswith(mark) and name in _CONDITIONS else {}
        # No WebP or AVIF is asked for, so that a CDN sends the original.
        return {"Accept": "image/*, */*;q=0.5", **condition}

    def attempt(self, hosts: Hosts, url: Url) -> Fetched:
        self._deadline = Deadline(self._rules.timeout)
        headers, expected = partial(self._headers, url), (200, 203, 304) if self._known else (200, 203)
        with get(hosts, url, headers, self._deadline, expected) as (reply, final):
            rule = opt_out(reply.headers.getlist("X-Robots-Tag"))
            if rule and not {url.origin[1], url.host, final.origin[1], final.host} & {*self._rules.own_hosts}:
                raise Unusable("opted_out", f"the X-Robots-Tag header from {final.origin[1]} says {rule}")
            if reply.status == 304:
                return Fetched(f"{self._known}", None)
            self._body.restart()
            self._body.expect(length_of(reply))
            for piece in pieces(reply):
                self._body.write(piece)
        data = self._body.getvalue()
        # By the content, since hosts also send images as text/html.
        start = data[:1024]
        if _HTML.match(start) or (
            start.lstrip().startswith(b"<") and "html" in reply.headers.get("Content-Type", "").lower()
        ):
            raise Unusable("html_page", "the host sent a web page, not an image")
        version = stated_version(reply) or f"SHA-256 {hashlib.sha256(data).hexdigest()[:32]}"
        version = _mark(url, final) + version
        return Fetched(version, None if version == self._known else data)


def fetch(path: str, known_version: str | None, limit: int, reserve: Reserve, rules: WebRules) -> Fetched:
    hosts, url = hosts_for(rules), Url.parse(path)
    download = _Download(known_version, limit, reserve, rules)
    attempt, inquiries, waited = 0, 0, 0.0
    while True:
        attempt, asked_at = attempt + 1, time.monotonic()
        try:
            return download.attempt(hosts, url)
        except FailedRequest as failure:
            rejected = Unusable(failure.reason, failure.detail)
            if hosts.is_dead(failure.url) or failure.wait > patience() or inquiries == 3:
                raise rejected from failure
            wait = max(failure.wait, min(random.uniform(0.5, 1) * 0.05 * 2**attempt, patience() / 8))
            if attempt < _ATTEMPTS.get(failure.reason, 0) and waited + wait <= patience():
                waited += wait
                time.sleep(wait)
                continue
            inquiries += 1
            # A connection's failure is never the URL's fault, so it is tried again if the host is alive.
            if not hosts.wait_for(failure, asked_at) and (not failure.cause or hosts.is_dead(failure.url)):
                raise rejected from failure
