"""The frames that Tidings writes and splits itself, against pamqp's."""

from itertools import batched

import pytest
from aiormq.exceptions import InvalidFrameError
from hypothesis import given
from hypothesis import strategies as st
from pamqp import frame
from pamqp.body import ContentBody
from pamqp.commands import Basic
from pamqp.header import ContentHeader
from pamqp.heartbeat import Heartbeat

from shared.broker.frames import DeliveryReader, JsonProperties, publish_frames

SHORT = st.text(min_size=1, max_size=60)
HEADERS = st.dictionaries(st.text(min_size=1, max_size=30), st.text() | st.integers(0, 2**31 - 1))
PROPERTIES = st.builds(JsonProperties, HEADERS, st.sampled_from([None, 5]), SHORT, SHORT)


def frames_in(data):
    while data:
        size, _, found = frame.unmarshal(data)
        data = data[size:]
        yield found


def in_full(properties):
    return properties.in_full() if isinstance(properties, JsonProperties) else properties


@given(PROPERTIES)
def test_own_properties_are_read_back(properties):
    assert JsonProperties.unmarshal(properties.marshal()) == properties


@pytest.mark.parametrize(
    "change",
    [
        {"content_type": "application/jsox"},
        {"delivery_mode": 1},
        {"reply_to": "elsewhere"},
        {"message_id": None},
        {"headers": {"x-retry-count": -70_000}},
        {"headers": {"x-death": [{"reason": "expired"}]}},
    ],
)
def test_other_properties_are_left_to_pamqp(change):
    properties = JsonProperties({"name": "text"}, None, "order", "id").in_full()
    assert JsonProperties.unmarshal(properties.marshal())
    for name, value in change.items():
        setattr(properties, name, value)
    assert JsonProperties.unmarshal(properties.marshal()) is None


def test_text_that_is_not_utf_8_is_left_to_pamqp():
    written = JsonProperties({"name": "text"}, None, "order", "id").marshal()
    for text in (b"name", b"text", b"order"):
        assert JsonProperties.unmarshal(written.replace(text, b"\xff" + text[1:])) is None


@given(PROPERTIES, st.binary(), st.sampled_from([-8, 1, 7, 4088]))
def test_pamqp_reads_what_is_published(properties, body, max_part):
    method, header, *parts = frames_in(publish_frames(3, "retry-1", properties.marshal(), body, max_part))
    assert (method.exchange, method.routing_key, method.mandatory) == ("", "retry-1", True)
    assert (header.properties, header.body_size) == (properties.in_full(), len(body))
    assert b"".join(part.value for part in parts) == body
    assert max_part < 0 or all(0 < len(part.value) <= max_part for part in parts)


@given(st.lists(st.tuples(PROPERTIES, st.binary()), max_size=5), st.integers(1, 400))
def test_deliveries_are_taken_out_wherever_the_bytes_are_split(messages, chunk):
    other, stream = frame.marshal(Basic.CancelOk("ctag"), 1), b""
    for tag, (properties, body) in enumerate(messages, 1):
        parts = [ContentBody(bytes(part)) for part in batched(body, 5, strict=False)]
        header = ContentHeader(body_size=len(body), properties=properties.in_full())
        frames = [Basic.Deliver("ctag", tag, False, "", "notifications"), Heartbeat(), header, *parts]
        stream += b"".join(frame.marshal(each, 1) for each in frames) + other
    passed, received = [], []
    reader = DeliveryReader(passed.append, lambda *delivery: received.append(delivery))
    for piece in batched(stream, chunk, strict=False):
        reader.feed(bytes(piece))
    assert [(tag, in_full(each), body) for tag, each, body in received] == [
        (tag, each.in_full(), body) for tag, (each, body) in enumerate(messages, 1)
    ]
    assert [each for each in passed if each != Heartbeat.marshal()] == [other] * len(messages)


def test_a_stream_that_is_out_of_step_is_refused():
    with pytest.raises(InvalidFrameError):
        DeliveryReader(print, print).feed(Heartbeat.marshal()[:-1] + b"x")
