"""Records from an MQTT broker, and rows to one."""

import inspect
import json
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, groupby
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import orjson
from paho.mqtt.client import MQTTMessage, topic_matches_sub
from paho.mqtt.subscribeoptions import SubscribeOptions
from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from streamgpu import Error, Rejected
from streamgpu.connectors.broker import Broker
from streamgpu.connectors.kinds import Size, url_of
from streamgpu.connectors.rows import Row, to_json

_TICK = 0.1
_MOST_MESSAGES, _MOST_BYTES = 500, 1 << 20  # that are read before any is handed on
_SMALL = 1 << 16  # bytes of a message that may be joined to its neighbours
_LARGEST, _DEEPEST = ByteSize(16 << 20), 32
_OPENING = re.compile(r"[{[]|(NaN|-?Infinity)\Z")
_WINDOW = 20  # unconfirmed messages, for a broker that doesn't say
_HEADER = 16  # bytes, at most
_COLUMN = re.compile(r"\{(\w+)\}")
_SHARED = re.compile(r"^\$share/[^/]+/")

_Connector = TypeVar("_Connector", bound=Callable[..., Any])


def _filter(topic: str) -> str:
    if not topic or not re.fullmatch(r"(([^/+#]*|\+)/)*([^/+#]*|\+|#)", topic):
        raise ValueError("`+` must be a whole level, and `#` the whole last one, as in a/+/b/#")
    return topic


def _template(topic: str) -> str:
    if not topic or re.search(r"[+#{}]", _COLUMN.sub("", topic)):
        raise ValueError("must be like alerts/{stream}, with columns in braces and no `+` or `#`")
    return topic


def _connects(connector: _Connector) -> _Connector:
    """Shows `**connection` as the broker's own parameters, so that a config is held to them."""
    own, shared = inspect.signature(connector), inspect.signature(Broker).parameters.values()
    *named, _ = own.parameters.values()
    named += [each for each in shared if each.kind is each.KEYWORD_ONLY]
    connector.__signature__ = own.replace(parameters=named)  # type: ignore[attr-defined]
    return connector


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


Url = Annotated[str, url_of("mqtt", "mqtts")]
Topics = Annotated[
    list[Annotated[str, AfterValidator(_filter)]], BeforeValidator(_listed), Field(min_length=1)
]
Qos = Annotated[int, Field(ge=0, le=1)]


@_connects
def mqtt_in(
    url: Url,
    topics: Topics,
    qos: Qos = 1,
    session: str | None = None,
    message_size: Size = _LARGEST,
    **connection: Any,
) -> Iterator[Any]:
    """Each topic is a source. A message is confirmed once the pipeline has accepted it."""
    arrived: list[MQTTMessage] = []
    with closing(Broker(url, session, **connection)) as broker, ExitStack() as stack:
        broker.client.on_message = lambda _, __, message: arrived.append(message)
        broker.connect()
        _subscribe(broker, topics, qos)
        stack.enter_context(broker.kept_alive())
        filters = [_SHARED.sub("", topic) for topic in topics]
        while True:
            yield None
            fault = _read(broker, arrived)
            for topic, value, messages in _grouped(arrived, message_size):
                try:
                    # A session also keeps the subscriptions of earlier configs.
                    if not session or any(topic_matches_sub(each, topic) for each in filters):
                        yield topic, value
                except GeneratorExit:  # which comes after the value was taken
                    broker.confirm(messages)
                    raise
                broker.confirm(messages)
            arrived.clear()
            if fault:
                raise fault


def _read(broker: Broker, arrived: list[MQTTMessage]) -> Error | None:
    """A fault is returned, so that the messages that came before it are still handed on."""
    nbytes, counted = 0, 0
    try:
        while len(arrived) < _MOST_MESSAGES and nbytes < _MOST_BYTES:
            if not broker.serve(0 if arrived else _TICK):
                break
            nbytes += sum(len(message.payload) for message in arrived[counted:])
            counted = len(arrived)
    except Error as fault:
        return fault
    return None


def _subscribe(broker: Broker, topics: list[str], qos: int) -> None:
    answers: list[Any] = []
    broker.client.on_subscribe = lambda _, __, ___, reasons, ____: answers.extend(reasons)
    once = SubscribeOptions(qos, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
    wanted: Any = [(topic, once if broker.is_modern else qos) for topic in topics]
    broker.client.subscribe(wanted)
    broker.wait_until(lambda: answers)
    for topic, answer in zip(topics, answers, strict=True):
        if answer.is_failure:
            raise Error(f"{broker.name} refused the subscription to {topic}: {answer}")


def _grouped(
    arrived: list[MQTTMessage], largest: int
) -> Iterator[tuple[str, Any, list[MQTTMessage]]]:
    """A topic's neighbouring records go in as one, which costs far less.

    A message that a limit might refuse goes alone, or it would take the others with it.
    """

    def kind(each: tuple[MQTTMessage, Any]) -> tuple[str, int]:
        message, records = each
        joins = type(records) is list and len(records) == 1 and len(message.payload) <= _SMALL
        return message.topic, 0 if joins else id(message)

    decoded = ((message, _records(message.payload, largest)) for message in arrived)
    for (topic, is_alone), run in groupby(decoded, kind):
        messages, values = zip(*run, strict=True)
        yield topic, values[0] if is_alone else [record for [record] in values], list(messages)


def _records(payload: bytes | bytearray, largest: int) -> list[Any] | Rejected:
    if len(payload) > largest:
        fix = f"raise the parameter `message_size` (now {largest}) to allow it"
        return Rejected("limit", f"the payload has {len(payload)} bytes; {fix}")
    try:
        value = orjson.loads(payload)
    except ValueError:
        try:  # Python's own takes NaN, and a bare word such as ON is a value too
            text = payload.decode("utf-8-sig").strip("\0 \t\r\n")
            value = json.loads(text) if _OPENING.match(text) else text
        except (ValueError, RecursionError) as error:
            return Rejected("undecodable", f"the payload is neither JSON nor a word: {error}")
    if payload.count(b"[") + payload.count(b"{") > _DEEPEST and _is_too_deep(value):
        return Rejected("limit", f"the payload's lists and maps are nested over {_DEEPEST} deep")
    values = _listed(value)
    return values if all(isinstance(each, dict) for each in values) else [{"value": value}]


def _is_too_deep(value: Any) -> bool:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(_DEEPEST):
        inner = chain.from_iterable(each.values() if type(each) is dict else each for each in level)
        level = [each for each in inner if type(each) in (dict, list)]
    return bool(level)


@_connects
def mqtt_out(
    url: Url,
    topic: Annotated[str, AfterValidator(_template)] = "{stream}",
    qos: Qos = 1,
    retain: bool = False,
    **connection: Any,
) -> Iterator["_Publisher"]:
    """Each row is a JSON message. With `qos` 1 it is emitted once the broker has confirmed it."""
    with closing(Broker(url, **connection)) as broker:
        broker.connect()
        if qos > getattr(broker.limits, "MaximumQoS", qos):
            raise Error(f"{broker.name} confirms no messages; say `qos: 0`")
        if retain and not getattr(broker.limits, "RetainAvailable", True):
            raise Error(f"{broker.name} retains no messages; say `retain: false`")
        yield _Publisher(broker, topic, qos, retain)


class _Publisher:
    def __init__(self, broker: Broker, topic: str, qos: int, retain: bool) -> None:
        self._broker, self._topic, self._qos, self._retain = broker, topic, qos, retain
        self._window = getattr(broker.limits, "ReceiveMaximum", _WINDOW)
        self._largest = getattr(broker.limits, "MaximumPacketSize", (1 << 28) - 1)
        self._unconfirmed, self._refusal = 0, ""
        broker.client.on_publish = self._published

    def __call__(self, row: Row) -> None:
        topic, payload = _COLUMN.sub(lambda at: _levels(row, at[1]), self._topic), to_json(row)
        if not 0 < (length := len(topic.encode())) < 1 << 16:
            raise Rejected("format", f"its topic would have {length} bytes")
        if (size := _HEADER + length + len(payload)) > self._largest:
            raise Rejected("peer", f"it has {size} bytes, and the broker takes {self._largest}")
        self._broker.wait_until(lambda: self._unconfirmed < self._window)
        self._unconfirmed += 1
        if self._broker.client.publish(topic, payload, self._qos, self._retain).rc:
            raise Error(f"{self._broker.name} has closed the connection")

    def flush(self) -> None:
        self._broker.wait_until(lambda: not self._unconfirmed)
        if self._refusal:
            raise Error(f"{self._broker.name} refused a message: {self._refusal}")
        self._broker.serve(0)

    def _published(self, _: Any, __: Any, ___: int, reason: Any, ____: Any) -> None:
        self._unconfirmed -= 1
        if reason.is_failure:
            self._refusal = str(reason)


def _levels(row: Row, column: str) -> str:
    """Without the characters for which a broker would close the connection."""
    if row.get(column) is None:
        raise Rejected("format", f"it has no {column!r} for its topic; name that in `send`")
    return "".join(
        letter if letter.isprintable() and letter not in "+#$%" else quote(letter, errors="replace")
        for letter in str(row[column])
    )
