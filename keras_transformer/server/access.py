"""Who may use the server: the hosts and origins that it answers, and the keys that it takes."""

import hashlib
import hmac
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from keras_transformer.data.lines import read_lines
from keras_transformer.errors import InputError

_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")


class Keys:
    """The bearer tokens in a file, one a line. No message ever shows one."""

    def __init__(self, path: Path) -> None:
        lines = [line.strip() for line in read_lines(path, advice="Save it as UTF-8.")]
        for number, line in enumerate(lines, 1):
            if not re.fullmatch("[!-~]*", line):
                raise InputError(
                    f"{path}, line {number}, is no key: a key is ASCII, and has no spaces."
                )
        self._digests = [_digest(line) for line in lines if line]
        if not self._digests:
            raise InputError(f"{path} holds no key. Put one on each line.")

    def __contains__(self, token: str) -> bool:
        """The time that this takes tells nothing of a key, not even its length."""
        digest = _digest(token)
        return sum(hmac.compare_digest(digest, known) for known in self._digests) > 0


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class Site(NamedTuple):
    name: str
    port: int | None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """From a name, with or without a scheme and a port. None if it is no such thing."""
        try:
            url = urlsplit(text if "://" in text else f"//{text}")
            valid = re.fullmatch(r"[\w.:-]+", url.hostname or "") and url.username is None
            return cls(str(url.hostname).removesuffix("."), url.port) if valid else None
        except ValueError:
            return None


def allowed_sites(names: Iterable[str]) -> set[Site]:
    sites = set()
    for name in names:
        is_ipv6 = re.fullmatch("[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*", name)
        if (site := Site.parse(f"[{name}]" if is_ipv6 else name)) is None:
            raise InputError(
                f"--allow-host takes one name, such as mt.example.com, but got {name!r}."
            )
        sites.add(site)
    return sites


class OwnSiteOnly:
    """Refuses what a web page from elsewhere can make a browser send.

    Such a page shows in `Origin`, or in `Host` if it has pointed its own name at this machine.
    Starlette's `TrustedHostMiddleware` checks only the second, and does not answer in JSON.
    """

    def __init__(self, app: ASGIApp, host: str, allowed: set[Site]) -> None:
        self._app, self._allowed = app, allowed
        self._names = {*_LOOPBACK_NAMES, host.lower(), *(site.name for site in allowed)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (stranger := self._stranger(scope)):
            message = (
                f"This server does not answer {stranger}. To allow that, start it with "
                "--allow-host and that name."
            )
            app = JSONResponse({"error": message}, 403)
        await app(scope, receive, send)

    def _stranger(self, scope: Scope) -> str | None:
        headers, (address, _) = Headers(scope=scope), scope["server"]
        host = Site.parse(headers.get("host", "localhost"))  # HTTP/1.0 needs none
        if host is None or host.name not in {*self._names, address.removeprefix("::ffff:")}:
            return f"to the name {headers['host']!r:.100}"
        if "origin" not in headers:
            return None
        origin = Site.parse(headers["origin"])
        if origin and (origin == host or {origin, Site(origin.name, None)} & self._allowed):
            return None
        return f"pages from {headers['origin']!r:.100}"
