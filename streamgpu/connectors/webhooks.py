"""Rows to an HTTP server."""

import asyncio
import logging
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta
from typing import Annotated

import aiohttp
from pydantic import AfterValidator, Field, SecretStr

from streamgpu import Rejected
from streamgpu.connectors.kinds import Duration, File, shown, url_of
from streamgpu.connectors.rows import Row, to_json

log = logging.getLogger("streamgpu")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_QUIET_TRIES = 3  # as a moment's trouble needs no line, but rows may wait for a minute


def _one_line(value: SecretStr) -> SecretStr:
    if not value.get_secret_value().isprintable():
        raise ValueError("must be one line of text")
    return value


async def webhook(
    url: Annotated[str, url_of("http", "https")],
    headers: dict[str, Annotated[SecretStr, AfterValidator(_one_line)]] | None = None,
    timeout: Duration = timedelta(seconds=10),
    retries: Annotated[int, Field(ge=0)] = 8,
    ca: File | None = None,
) -> AsyncIterator[Callable[[Row], Awaitable[None]]]:
    """Posts each row as JSON, in order. It is emitted once the server has answered with 2xx."""
    secrets = {name: value.get_secret_value() for name, value in (headers or {}).items()}
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca) if ca else True),
        headers=secrets,
        timeout=aiohttp.ClientTimeout(timeout.total_seconds()),
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as session:

        async def post(row: Row) -> None:
            body, pause = aiohttp.BytesPayload(to_json(row), content_type="application/json"), 0.0
            fault = ""
            for tries in range(1, retries + 2):
                if tries == _QUIET_TRIES + 1:
                    log.warning("%s: %s; trying again", shown(url), fault)
                await asyncio.sleep(min(pause, _LONGEST_PAUSE))
                pause = _FIRST_PAUSE * 2 ** min(tries - 1, 10)
                try:
                    # A redirect would turn it into a GET, or take the headers to another host.
                    async with session.post(url, data=body, allow_redirects=False) as answer:
                        if 200 <= answer.status < 300:
                            return
                except (aiohttp.ClientError, TimeoutError) as error:
                    fault = _cause(error)
                    continue
                fault = f"it answered with status {answer.status}"
                if answer.status < 500 and answer.status not in (408, 429):
                    break
                if re.fullmatch(r"[0-9]{1,9}", asked := answer.headers.get("Retry-After", "")):
                    pause = max(pause, int(asked))
            raise Rejected("peer", f"{shown(url)}: {fault} (try {tries})")

        yield post


def _cause(error: Exception) -> str:
    """Some of aiohttp's texts have the whole URL, which may be the secret."""
    if isinstance(error, TimeoutError):
        return "it didn't answer in time"
    return str(error) if isinstance(error, aiohttp.ClientConnectorError) else type(error).__name__
