"""An alert's text on each channel: its links are whole or absent, and a phone gets its words."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.features.alertmanager.links import shortened
from shared.features.alertmanager.service import Composer
from shared.features.notifications.validate import validate
from tests.support.providers import DiscordStandIn, FcmStandIn, TelegramStandIn, TwilioStandIn


def link(length):
    return "https://prometheus.example/graph?g0.expr=".ljust(length - 3, "q") + "end"


def links_in(text):
    return re.findall(r"h\S*", text)


@pytest.fixture
def text_for(mocked):
    async def compose(kind, *alerts):
        stand_in, provider = mocked(kind)
        channel = provider.channel
        channels = {channel.name: channel}
        composer = Composer(channels, None, lambda raw: validate(raw, channels, ()))
        body = {"alerts": [{"labels": {"alertname": "DiskFull"}, **alert} for alert in alerts]}
        notification = await composer.compose("c", body, [f"{channel.name}:{stand_in.value}"], "", "")
        (text,) = channel.parts(notification.worded_for(channel.name))
        return text

    return compose


@pytest.mark.parametrize(
    "alert",
    [
        {"generatorURL": link(3000)},
        {"panelURL": link(3000)},
        {"silenceURL": link(3000)},
        {"annotations": {"runbook_url": link(3000)}},
        {"annotations": {"dashboard": link(3000)}},
        {"annotations": {"description": f"{'word ' * 150}{link(3000)} {'word ' * 150}"}},
        {"labels": {"url": link(3000)}},
    ],
)
async def test_a_long_link_is_whole_where_it_fits_and_left_out_elsewhere(text_for, alert):
    assert link(3000) in (await text_for(TelegramStandIn, alert)).split("url=")[-1].split()
    for kind in (DiscordStandIn, TwilioStandIn):
        assert "http" not in await text_for(kind, alert)


async def test_what_follows_a_link_that_is_left_out_is_kept(text_for):
    text = await text_for(DiscordStandIn, {"generatorURL": link(3000), "silenceURL": "https://a.example/b c"})
    assert text.endswith("\nSource: …\nSilence: https://a.example/b%20c")


@pytest.mark.parametrize("kind", [TwilioStandIn, FcmStandIn])
@pytest.mark.parametrize("name", ["description", "message", "Description"])
async def test_a_phone_gets_the_description_of_an_alert_with_no_summary(text_for, kind, name):
    words = "The disk of db-1 is 97% full. " * 8
    text = await text_for(kind, {"annotations": {"summary": " ", name: f"{words}\nAct now."}})
    assert text.endswith(f"Firing: {words}Act now.")
    both = await text_for(kind, {"annotations": {"summary": "Disk is full", name: words}})
    assert both.endswith("Firing: Disk is full")


async def test_a_long_description_leaves_room_for_the_labels(text_for):
    alerts = [
        {"labels": {"host": f"db-{n}"}, "annotations": {"description": "word " * 200}} for n in range(3)
    ]
    lines = (await text_for(TwilioStandIn, *alerts)).split("\n")[1:]
    assert [line.rpartition("…")[2] for line in lines] == [f" (host=db-{n})" for n in range(3)]


@pytest.mark.parametrize("url", ["www.a.example", "wiki.example/disk", "prometheus:9090/graph", "/graph?g0"])
def test_a_link_needs_no_scheme(url):
    assert shortened(f"See {url}{'x' * 50} now", 30) == "See … now"


WORDS = st.sampled_from(["a", "word", "x" * 30, "\n", "http://a.b", link(50), link(90)])


@given(st.lists(WORDS).map(" ".join), st.integers(1, 200), st.sampled_from([0, 60]))
def test_shortened_text_fits_and_holds_only_whole_links(text, limit, link_room):
    result = shortened(text, limit, link_room=link_room)
    assert len(result) <= limit + link_room
    assert set(links_in(result)) <= set(links_in(text))
    assert result == text if len(text) <= limit else result == text or "…" in result
