"""Large requests are validated, rendered and stored in pieces, on a real database."""

import asyncio
import json
import uuid

import pytest

from shared.features.capacity.decoding import Decoding
from shared.features.notifications import rendering
from shared.features.notifications.arrays import ITEMS_PER_PIECE, ArrayIntake
from shared.features.notifications.inline import Accepted
from shared.features.notifications.rows import Submitter
from shared.features.templates import sandbox
from shared.lifecycle.states import Status
from shared.model.client import Client
from shared.model.errors import ConflictError, InvalidInputError, OverRateError
from shared.model.units import Rate
from tests.support.system import notification

HOOK = {"type": "webhook", "value": "http://127.0.0.1/never-called"}
SLOW_HTML = "<b><i>a</i></b> " * 30_000


@pytest.fixture
async def runtime(in_process):
    return (await in_process()).runtime


@pytest.fixture
def client():
    return Client(uuid.uuid4().hex)


def item(**fields):
    return notification(HOOK, **{"message": None, "sendAt": "2100-01-01T00:00:00Z", **fields})


async def post(runtime, client, items, validate=None, **submitter):
    decoding = Decoding()
    intake = ArrayIntake(
        runtime.acceptor, validate or runtime.validate, decoding, Submitter(client, **submitter)
    )
    results = await intake.accept([json.dumps(each).encode() for each in items], is_light=False)
    assert decoding.total == 0
    return results


async def stored(runtime, client):
    query = "SELECT id, body::json->>'message' FROM notifications WHERE client = $1"
    return dict(map(tuple, await runtime.database.fetch(query, client.name)))


async def save(runtime, client, name, text):
    await runtime.templates.save(client.name, name, {"text": text}, lambda _: True)


async def test_past_the_rate_nothing_more_is_validated_or_rendered_but_repeats_are_free(runtime, client):
    items = [item(html=f"<p>{n}</p>" + " " * 1000) for n in range(2 * ITEMS_PER_PIECE)]
    await post(runtime, client, items[-1:])
    validated, rendered = [], []
    render_some = runtime.templates.render_some

    def validate(raw):
        validated.append(raw["id"])
        return runtime.validate(raw)

    async def render(name, notifications, budget):
        rendered.extend(each.id for each in notifications.values() if not each.message)
        return await render_some(name, notifications, budget)

    runtime.templates.render_some = render
    results = await post(runtime, client._replace(rate=Rate(2, 3600)), items, validate)
    assert [each.id for each in results] == [each["id"] for each in items]
    assert [type(each.answer) for each in results] == [Accepted] * 2 + [OverRateError] * (len(items) - 3) + [
        Accepted
    ]
    assert (len(validated), rendered) == (ITEMS_PER_PIECE + 1, [items[n]["id"] for n in (0, 1, -1)])


async def test_rendered_text_is_stored_in_parts_and_each_item_keeps_its_own(runtime, client):
    await save(runtime, client, "large", "{{ n }} " + "x" * 97_000)
    await save(runtime, client, "small", "{{ n }} ")
    kinds = [{"template": "large"}, {"template": "small"}, {"template": "large", "id": None}]
    items = [item(data={"n": n}, **kinds[n % 3]) for n in range(90)]
    # The same id again, with a template whose turn comes earlier.
    items += [item(html="<br>" * 1000), item(id=items[88]["id"], template="large", data={"n": 0})]
    sizes, store = [], runtime.acceptor.storage.store

    async def measured(notifications, *rest):
        sizes.append(sum(len(each.message) for each in notifications))
        await store(notifications, *rest)

    runtime.acceptor.storage.store = measured
    *results, no_text, reused = await post(runtime, client, items)
    messages = await stored(runtime, client)
    assert [messages[each.id].split()[0] for each in results] == list(map(str, range(90)))
    assert (type(no_text.answer), type(reused.answer)) == (InvalidInputError, ConflictError)
    assert max(sizes) < 3 * sandbox.PART_BYTES < sum(sizes)


@pytest.mark.parametrize("between", [0, ITEMS_PER_PIECE])
async def test_of_two_items_with_one_id_the_first_is_stored_even_if_it_is_slower(
    runtime, client, receiver, between
):
    await save(runtime, client, "hello", "First")
    first = notification(receiver.contact(), message=None, template="hello", isImmediate=True)
    items = [first, *(item(message="Other") for _ in range(between)), item(id=first["id"], message="Second")]
    results = await post(runtime, client, items, is_listening=lambda: asyncio.sleep(0, True))
    assert (results[0].answer, type(results[-1].answer)) == (Accepted(Status.SENT), ConflictError)
    assert (await stored(runtime, client))[first["id"]] == "First"


async def test_many_requests_share_the_room_for_rendered_text(in_process, monkeypatch, client):
    monkeypatch.setattr(sandbox, "MAX_HELD_BYTES", 30_000)
    runtime = (await in_process()).runtime
    await save(runtime, client, "large", "x" * 30_000)
    await asyncio.gather(
        *(post(runtime, client, [item(template="large") for _ in range(3)]) for _ in range(20))
    )
    assert (len(await stored(runtime, client)), runtime.templates._sandbox._held.total) == (60, 0)


@pytest.mark.parametrize(("room", "status"), [(1_000_000, "sent"), (100, "queued")])
async def test_immediate_text_that_there_is_no_room_for_is_left_to_a_worker(
    in_process, monkeypatch, client, receiver, room, status
):
    monkeypatch.setattr(rendering, "MAX_INLINE_RENDERED_BYTES", room)
    runtime = (await in_process()).runtime
    runtime.outbox_publisher.offer = lambda _: asyncio.sleep(0)
    body = notification(receiver.contact(), message=None, html="word " * 300, isImmediate=True)
    [result] = await post(runtime, client, [body], is_listening=lambda: asyncio.sleep(0, True))
    assert (result.answer.status, len(receiver.calls)) == (status, int(status == "sent"))


async def test_one_clients_slow_html_does_not_queue_anothers(runtime, client):
    other = Client(uuid.uuid4().hex)
    slow = [asyncio.create_task(post(runtime, client, [item(html=SLOW_HTML)] * 50)) for _ in range(3)]
    [result] = await post(runtime, other, [item(html="<p>Hello</p>" + " " * 2000)])
    assert (await stored(runtime, other), any(task.done() for task in slow)) == ({result.id: "Hello"}, False)
    for task in slow:
        task.cancel()
    await asyncio.wait(slow)


async def test_html_that_is_too_large_for_a_small_process_gets_its_text_in_the_large_one(runtime):
    clients = [Client(uuid.uuid4().hex) for _ in range(sandbox.PROCESSES)]
    html = "<p a b c d e f g h>a" * 25_000
    await asyncio.gather(*(post(runtime, client, [item(html=html)]) for client in clients))
    for client in clients:
        assert list((await stored(runtime, client)).values()) == ["\n\n".join("a" * 25_000)]


def test_a_directly_published_message_gets_the_text_of_its_long_html_or_is_a_dead_letter(system, receiver):
    good, blank = (
        notification(receiver.contact(), message=None, html=html + "<br>" * 5000) for html in ("Hello", "")
    )
    for body in (good, blank):
        system.queues.publish("notifications", json.dumps(body).encode(), message_id=body["id"])
    assert system.wait_for(good["id"], "sent")["message"] == "Hello"
    assert system.dead_messages(blank["id"])
