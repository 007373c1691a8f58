"""Where HTTP listens, and who may read from it."""

import base64
import hmac
import ipaddress
import logging
import socket
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

from streamgpu.model.errors import ConfigError

log = logging.getLogger("streamgpu")

TOKEN_VARIABLE = "STREAMGPU_TOKEN"


class Access:
    """Making it takes the port."""

    def __init__(self, address: str, token: str, hosts: Iterable[str]) -> None:
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or int(port) > 65535:
            raise ConfigError(f"--http must be like 127.0.0.1:8080, got {address!r}")
        host = host.strip("[]") or "127.0.0.1"
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self.listener = socket.create_server((host, int(port)), family=family)
        except (OSError, UnicodeError) as error:
            cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
            raise ConfigError(f"can't serve HTTP on {address}: {cause}") from None
        bound, number = self.listener.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{number}/"
        self._is_local, self._token = ipaddress.ip_address(bound).is_loopback, token.encode()
        self._names = {name.lower() for name in ("localhost", socket.gethostname(), host, *hosts)}
        if not self._is_local and not token:
            log.warning("HTTP isn't on loopback, so without a token it serves only health checks")

    def refusal(self, host: str, authorization: str) -> tuple[int, str] | None:
        """The status and the text for a request with these headers, unless it may go on."""
        if not self._knows(host):
            return 421, "this isn't one of the daemon's names; add it with --http-name"
        if self._token and not hmac.compare_digest(_token_in(authorization), self._token):
            return 401, "this needs the token, as a bearer token or as any user's password"
        if not self._token and not self._is_local:
            return 403, f"off loopback this needs a token; set {TOKEN_VARIABLE} or --token-file"
        return None

    def _knows(self, host: str) -> bool:
        """A web page elsewhere can point a name of its own at us, but it can't own an address."""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            return name in self._names or bool(ipaddress.ip_address(name))
        return False


def _token_in(authorization: str) -> bytes:
    scheme, _, given = authorization.partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(given).partition(b":")[2]
        if scheme.lower() == "bearer":
            return given.strip().encode()
    return b""
