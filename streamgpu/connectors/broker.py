"""One connection to an MQTT broker, with paho-mqtt."""

import select
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from paho.mqtt import client as mqtt
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from pydantic import AfterValidator, BeforeValidator, SecretStr, ValidationInfo

from streamgpu import Error
from streamgpu.connectors.kinds import Duration, File, shown

_FOR_EVER = 0xFFFFFFFF
_PING = b"\xc0\0"


def _for_tls(path: Path, info: ValidationInfo) -> Path:
    if info.data.get("url", "").startswith("mqtt:"):
        raise ValueError("is for TLS, so the url must start with mqtts://")
    return path


Pem = Annotated[File, AfterValidator(_for_tls)]
Version = Annotated[Literal["5", "3.1.1"], BeforeValidator(str)]


class Broker:
    """It has no queue: the socket is read only within `serve`.

    So a slow pipeline holds the broker back. Any fault raises, and the engine makes a new one.
    """

    def __init__(
        self,
        url: str,
        session: str | None = None,
        *,
        username: str | None = None,
        password: SecretStr | None = None,
        ca: Pem | None = None,
        certificate: Pem | None = None,
        private_key: Pem | None = None,
        version: Version = "5",
        timeout: Duration = timedelta(seconds=10),
    ) -> None:
        """With `session`, the broker keeps subscriptions and messages between connections.

        Those after it are parameters of both connectors.
        """
        self.name, self._url, self._session = shown(url), urlsplit(url), session
        self.is_modern, self._timeout = version == "5", timeout.total_seconds()
        self.client = mqtt.Client(
            CallbackAPIVersion.VERSION2,
            session or "",
            clean_session=None if self.is_modern else not session,
            protocol=mqtt.MQTTv5 if self.is_modern else mqtt.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        self.client.connect_timeout = self._timeout
        self.client.max_inflight_messages = 0  # the caller minds the broker's limit
        self.client.on_connect, self.client.on_disconnect = self._connected, self._disconnected
        self.limits: Any = None
        """What the broker said of itself."""
        self._fault = ""
        self._keepalive = min(max(round(3 * self._timeout), 5), 65535)
        self._using = threading.Lock()  # the socket, which `kept_alive` writes to as well
        self._is_kept_alive = False

        secret = password.get_secret_value() if password else unquote(self._url.password or "")
        if username := username or unquote(self._url.username or ""):
            self.client.username_pw_set(username, secret or None)
        if self._url.scheme == "mqtts":
            context = ssl.create_default_context(cafile=ca)
            if certificate:
                context.load_cert_chain(certificate, private_key, password="")  # never a prompt
            self.client.tls_set_context(context)

    def connect(self) -> None:
        options: dict[str, Any] = {}
        if self.is_modern and self._session:
            options = {"clean_start": False, "properties": Properties(PacketTypes.CONNECT)}  # type: ignore[no-untyped-call, unused-ignore]
            options["properties"].SessionExpiryInterval = _FOR_EVER
        port = self._url.port or (8883 if self._url.scheme == "mqtts" else 1883)
        try:
            self.client.connect(str(self._url.hostname), port, self._keepalive, **options)
        except OSError as error:
            raise Error(f"can't connect to {self.name}: {error.strerror or error}") from None
        if isinstance(link := self.client.socket(), socket.socket):
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wait_until(self.client.is_connected)

    def serve(self, seconds: float) -> bool:
        """Says whether anything came. paho's own loop can't take a descriptor past 1023."""
        events = 0
        if link := self.client.socket():
            poller = select.poll()
            poller.register(link, select.POLLIN | select.POLLOUT * self.client.want_write())
            with self._using:
                is_pending = isinstance(link, ssl.SSLSocket) and link.pending()
            events = sum(each for _, each in poller.poll(0 if is_pending else seconds * 1000))
            events |= select.POLLIN * bool(is_pending)
        with self._using:
            if has_come := bool(events & ~select.POLLOUT):
                self.client.loop_read()
            if events & select.POLLOUT:
                self.client.loop_write()
            # paho gives up on a ping whose answer is only queued behind messages.
            if not (has_come and self._is_kept_alive):
                self.client.loop_misc()
        if self._fault or not self.client.socket():
            raise Error(f"{self.name} {self._fault or 'has closed the connection'}")
        return has_come

    def confirm(self, messages: list[mqtt.MQTTMessage]) -> None:
        with self._using:
            for message in messages:
                self.client.ack(message.mid, message.qos)

    @contextmanager
    def kept_alive(self) -> Iterator[None]:
        """A thread pings the broker, which would else take a reader that is held up for dead."""

        def ping() -> None:
            while not leaving.wait(self._keepalive / 2):
                with self._using, suppress(OSError):
                    if (link := self.client.socket()) and not self.client.want_write():
                        link.send(_PING)

        leaving, self._is_kept_alive = threading.Event(), True
        (thread := threading.Thread(target=ping, name="mqtt", daemon=True)).start()
        try:
            yield
        finally:
            leaving.set()
            thread.join()

    def wait_until(self, is_done: Callable[[], object]) -> None:
        deadline = time.monotonic() + self._timeout
        while not is_done():
            if time.monotonic() > deadline:
                raise Error(f"{self.name} didn't answer within {self._timeout:g} s")
            self.serve(0.1)

    def close(self) -> None:
        """Waits briefly for the broker to close first, as a reset could undo what was last sent."""
        if not isinstance(link := self.client.socket(), socket.socket):
            return
        with suppress(OSError), socket.fromfd(link.fileno(), link.family, link.type) as twin:
            self.client.disconnect()
            twin.settimeout(0.2)
            deadline = time.monotonic() + 0.2
            while twin.recv(1 << 16) and time.monotonic() < deadline:
                pass
        link.close()

    def _connected(self, _: Any, __: Any, ___: Any, reason: Any, properties: Any) -> None:
        self.limits = properties
        if reason.is_failure:
            fix = '; say `version: "3.1.1"`' if "version" in str(reason) else ""
            self._fault = f"refused the connection: {reason}{fix}"

    def _disconnected(self, _: Any, __: Any, flags: Any, reason: Any, ___: Any) -> None:
        if not self._fault and flags.is_disconnect_packet_from_server:
            self._fault = f"has closed the connection: {reason}"
