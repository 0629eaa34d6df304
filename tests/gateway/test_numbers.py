"""A number in `data` keeps its digits, whichever way it comes in and goes out."""

import json
import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.model.intake import decode_json, read_notification
from shared.model.notification import FORMAT, Notification
from shared.model.repeats import same_request
from tests.support.system import notification
from tests.support.waiting import eventually

DATA = '{"a":1.123456789012345678,"b":[1234.50,123456789012345678901234567890,0.1]}'
NUMBER = st.from_regex(r"-?[1-9][0-9]{0,25}\.[0-9]{1,25}([eE][+-]?[0-9]{1,2})?", fullmatch=True)


def with_data(body, data=DATA):
    return json.dumps(body | {"data": "DATA"}).replace('"DATA"', data)


def stored(data):
    body = with_data({"contacts": {"type": "any", "value": "any"}, "message": "Hi"}, data)
    return read_notification(decode_json(body.encode())).to_json()


@given(NUMBER)
def test_any_number_survives_storage(number):
    body = Notification.from_json(stored(f'{{"n":{number}}}')).to_json()
    assert json.loads(body, parse_float=lambda text: text.replace("+", ""))["data"]["n"] == number.replace(
        "+", ""
    )


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [("1.10", "1.1", True), ("1.123456789012345678", "1.123456789012345679", False), ("1", "true", False)],
)
def test_a_repeat_is_compared_by_exact_value(first, second, same):
    assert same_request(stored(f'{{"n":{first}}}').decode(), FORMAT, stored(f'{{"n":{second}}}')) is same


@pytest.mark.parametrize("way", ["deferred", "immediate", "queue", "option", "lines", "array"])
def test_a_webhook_and_a_lookup_get_the_digits_that_were_sent(system, receiver, way):
    body = notification(receiver.contact(), id=uuid.uuid4().hex, isImmediate=way == "immediate")
    url = ("--url", system.gateway.url)
    if way == "queue":
        system.queues.publish("notifications", with_data(body).encode())
    elif way == "option":
        to = f"webhook:{receiver.url}"
        system.cli("send", "--to", to, "--id", body["id"], "--data", DATA, *url, "Hi").check_returncode()
    elif way in ("lines", "array"):
        text = with_data(body) if way == "lines" else f"[{with_data(body)}]"
        system.cli("send", "--file", "-", *url, stdin=text).check_returncode()
    else:
        system.api.post("/notifications", content=with_data(body)).raise_for_status()
    [call] = eventually(lambda: receiver.calls)
    assert f'"data":{DATA}' in call.body.decode()
    assert f'"data":{DATA}' in system.api.get(f"/notifications/{body['id']}").text
