"""When each alert fires."""

from datetime import UTC, datetime

import pytest

from shared.broker.admin import Depth
from shared.broker.topology import Lane
from shared.delivery.statistics.store import ChannelHealth
from shared.lifecycle.outbox import Overdue
from shared.model.messages import DeadLetterGroup
from shared.monitoring import conditions

WINDOW = 300


@pytest.mark.parametrize("channel", ["webhook", "discord", "teams"])
def test_one_dead_url_is_no_outage(channel):
    few, many = (ChannelHealth(channel, failures, 900, None, False, None) for failures in (20, 100))
    assert not names(conditions.channels([few], WINDOW))
    assert names(conditions.channels([many], WINDOW)) == [f"channel-failing:{channel}"]


def names(found):
    return sorted(condition.name for condition in found)


def test_dead_letters_are_counted_by_reason_with_their_commonest_cause():
    now = datetime.now(UTC)
    groups = [
        DeadLetterGroup("permanent", "email", "550 no such user", 9, now),
        DeadLetterGroup("invalid", None, "", 2, now),
        DeadLetterGroup("permanent", "sms", "not a mobile", 1, now),
    ]
    found = {each.name: each.summary for each in conditions.dead_letters(groups, WINDOW)}
    assert "10 in the last 5m. Most: email: 550 no such user." in found.pop("dead-letters:permanent")
    assert "2 in the last 5m. Most: no error was recorded." in found.pop("dead-letters:invalid")
    assert not found


@pytest.mark.parametrize(
    ("failures", "failing_for", "refused_ago", "sent_since", "expected"),
    [
        (0, 0, None, False, []),
        (2, 900, None, False, []),
        (50, 299, None, False, []),
        (3, 300, None, False, ["channel-failing:sms"]),
        (1, 1, 1, False, ["credentials:sms"]),
        (1, 9000, 9000, False, ["credentials:sms"]),
        (0, 0, 30, True, ["credentials:sms"]),
        (0, 0, 61, True, []),
    ],
)
def test_when_a_channel_is_failing(failures, failing_for, refused_ago, sent_since, expected):
    health = ChannelHealth("sms", failures, failing_for, refused_ago, sent_since, None)
    assert names(conditions.channels([health], WINDOW)) == expected


@pytest.mark.parametrize(
    ("changed", "advice"),
    [
        ({}, []),
        ({"bulk.retry-router": Depth(0, 0)}, ["No consumer on bulk.retry-router. Start a worker."]),
        ({"dlq": None}, ["Missing queues: dlq. Run `tidings migrate`, then `tidings reconcile`."]),
    ],
)
def test_every_lane_needs_its_consumers(changed, advice):
    lanes = [Lane(), Lane("bulk")]
    depths = {queue: Depth(0, 1) for lane in lanes for queue in lane.consumed_queues}
    found = conditions.consumers({"dlq": Depth(5, 0)} | depths | changed, lanes, WINDOW)
    assert [each.summary for each in found] == advice


@pytest.mark.parametrize(
    ("waiting", "unpublished", "calls", "expected"),
    [
        (0, 0, 0, []),
        (1, 0, 0, ["stalled"]),
        (1000, 0, 500, []),
        (600, 401, 500, ["backlog"]),
        (0, 5000, 10, ["backlog", "stalled"]),
    ],
)
def test_when_waiting_work_is_an_incident(waiting, unpublished, calls, expected):
    assert names(conditions.pace(waiting, Overdue(unpublished, 0), calls, 1000, WINDOW)) == expected
