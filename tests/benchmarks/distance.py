"""Rates when the provider is far away: email beside Postfix, and every other channel."""

import asyncio
import json
from functools import partial

from tests.benchmarks import postfix, trials
from tests.benchmarks.contestants import POSTFIX
from tests.benchmarks.load import SLOT, message_of
from tests.benchmarks.receivers import http_reply
from tests.benchmarks.scenario import EMAIL, Scenario, alone
from tests.support import providers

CHANNEL_SECONDS = 5


async def rate(run, scenario, seconds, warm_up):
    pace = {"clients": trials.CLIENTS}
    if run.stack.contestant is POSTFIX:
        requests = postfix.emails(message_of(run.options.size))
        pace["protocol"] = postfix.SmtpClient
    else:
        requests = trials.requests_for(run, scenario)
        await asyncio.gather(run.stack.start("gateway"), run.stack.start("worker"))
    await run.submit(requests, run.take(warm_up), **pace)
    await run.arrivals()
    await asyncio.sleep(0.5)
    return await trials.timed_for(run, seconds, requests, run.take(run.options.count), **pace)


def beside_postfix(relay, target, seconds, **more):
    return Scenario(
        f"{{count:,}} emails, one at a time from {trials.CLIENTS} clients, for at most {seconds} s, to a relay that"
        f" offers PIPELINING and {relay}. Postfix is fed by SMTP, and has its default concurrency.",
        partial(rate, seconds=seconds, warm_up=200),
        target,
        peers=(POSTFIX.name,),
        **EMAIL,
        **more,
    )


def channel(stand_in_type, address, reply, *limits):
    stand_in = stand_in_type()
    stand_in.url = "http://{receiver}"
    settings = {name.upper(): value for name, value in stand_in.settings.items()}
    if limits:
        settings["RATE_LIMITS"] = ",".join(f"{limit}=off" for limit in limits)
    return {"address": address, "reply": http_reply(body=json.dumps(reply).encode()), "settings": settings}


CHANNELS = {
    "webhook": {},
    "telegram": channel(
        providers.TelegramStandIn,
        f"1{SLOT}",
        {"ok": True, "result": {"message_id": 1}},
        "telegram",
        "telegram.chat",
    ),
    "slack": channel(providers.SlackStandIn, f"C{SLOT}", {"ok": True, "ts": "1.1"}, "slack.channel"),
    "discord": channel(
        providers.DiscordStandIn,
        f"http://{{receiver}}/api/webhooks/{SLOT}/token",
        {"id": "1"},
        "discord",
        "discord.webhook",
    ),
    "teams": channel(
        providers.TeamsStandIn, f"http://{{receiver}}/workflows/{SLOT}/invoke", {}, "teams.webhook"
    ),
    "sms": channel(
        providers.TwilioStandIn, providers.TwilioStandIn.value, {"sid": "SM1", "status": "queued"}
    ),
    # One reply serves both the login and the sends.
    "push": channel(
        providers.FcmStandIn,
        f"device-{SLOT}",
        {"name": "projects/shop/messages/1", "access_token": "stand-in-token", "expires_in": 3599},
        "push",
        "push.device",
    ),
    "bitrix": channel(providers.BitrixStandIn, f"1{SLOT}", {"result": 1}, "bitrix"),
    "apprise": channel(providers.AppriseStandIn, providers.AppriseStandIn.value, {}),
}
SCENARIOS = {
    "relay-near": beside_postfix("answers at once", "3.5 × Postfix", 15),
    "relay-far": beside_postfix(
        "is a round trip of 20 ms away and takes 50 ms for a body",
        "3 × Postfix",
        10,
        delay=0.05,
        round_trip=0.02,
    ),
} | {
    f"far-{name}": alone(
        f"{{count:,}} deferred notifications by `{name}`, one per POST from {trials.CLIENTS} clients, for at most"
        f" {CHANNEL_SECONDS} s, to a stand-in that takes 100 ms, with no rate limits.",
        partial(rate, seconds=CHANNEL_SECONDS, warm_up=10),
        "none set",
        channel=name,
        delay=0.1,
        **more,
    )
    for name, more in CHANNELS.items()
}
