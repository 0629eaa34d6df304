"""What can be raced. Each description heads its table in the report."""

from tests.benchmarks import (
    digests,
    distance,
    extremes,
    fairness,
    features,
    inbox,
    pauses,
    people,
    stalls,
    trials,
)
from tests.benchmarks.load import NAME, SLOT
from tests.benchmarks.receivers import http_reply
from tests.benchmarks.scenario import Scenario
from tests.benchmarks.trials import (
    ARRAY_CLIENTS,
    ARRAY_LENGTH,
    ARRAY_MEGABYTES,
    CLIENTS,
    SAMPLES,
    SILENT_RECEIVERS,
    TRICKLE_GAP,
)

SINGLY = f"one per POST from {CLIENTS} clients"
SILENT = f"{{count:,}} webhooks for {SILENT_RECEIVERS} receivers that accept and never answer"
RECEIPT = (
    '<h1>Order {{ order }}</h1><p>{{ text }}</p><table style="width: 100%">{% for line in range(10) %}'
    '<tr><td style="padding: 4px">Item {{ line }}</td><td>{{ order + line }}</td></tr>{% endfor %}</table>'
)
NO_TELEGRAM_LIMITS = "telegram=off,telegram.chat=off"


SCENARIOS = {
    "webhook": Scenario(f"{{count:,}} deferred webhooks, {SINGLY}."),
    "slow": Scenario(f"{{count:,}} deferred webhooks, {SINGLY}, to a receiver that takes 100 ms.", delay=0.1),
    "spread": Scenario(f"{{count:,}} deferred webhooks, {SINGLY}, over 200 receivers.", receivers=200),
    "immediate": Scenario(f"{{count:,}} immediate webhooks, {SINGLY}.", immediate=True),
    "arrays": Scenario(
        f"{{count:,}} deferred webhooks. Tidings gets arrays of {ARRAY_LENGTH} (at most {ARRAY_MEGABYTES} MB)"
        f" from {ARRAY_CLIENTS} clients; the peers get {SINGLY}.",
        arrays=True,
    ),
    "email": Scenario(
        f"{{count:,}} deferred emails, {SINGLY}, to a loopback SMTP sink. Everyone reuses connections.",
        channel="email",
        address=f"{NAME}@example.com",
    ),
    "telegram": Scenario(
        f"{{count:,}} deferred Telegram messages, each to its own chat, {SINGLY}, to a loopback stand-in."
        f" Telegram's rate limits are lifted with `TIDINGS_RATE_LIMITS={NO_TELEGRAM_LIMITS}`.",
        channel="telegram",
        address=f"1{SLOT}",
        settings={"RATE_LIMITS": NO_TELEGRAM_LIMITS},
    ),
    "latency": Scenario(
        f"{SAMPLES} deferred webhooks, one at a time on an idle system, from POST to receipt.", trials.latency
    ),
    "hanging": Scenario(
        f"{SILENT}, then at once {SAMPLES} healthy ones, {TRICKLE_GAP * 1000:.0f} ms apart. Times (from"
        " POST to receipt), lost and doubled are of the healthy ones.",
        trials.hanging,
        peers=(),
    ),
    "hanging-backlog": Scenario(
        f"{SILENT}, and behind them {SAMPLES} healthy ones, all queued before the worker starts, so with no"
        " warm-up. Times (from the worker being ready to receipt), lost and doubled are of the healthy ones.",
        trials.backlog,
        peers=(),
    ),
    "template": Scenario(
        f"{{count:,}} deferred webhooks, {SINGLY}, each rendered from a template.",
        template={"subject": "Order {{ order }}", "text": "{{ text }} Your order is {{ order }}."},
        peers=(),
        baseline="webhook",
    ),
    "html-template": Scenario(
        f"{{count:,}} deferred emails, {SINGLY}, each rendered from an HTML table of ten rows, with a text part"
        " made from it.",
        channel="email",
        address=f"{NAME}@example.com",
        template={"subject": "Order {{ order }}", "html": RECEIPT},
        peers=(),
        baseline="email",
    ),
    "contacts": Scenario(
        f"{{count:,}} deferred webhooks, {SINGLY}, each with four email addresses to fall back on.",
        spare_contacts=4,
        peers=(),
        baseline="webhook",
    ),
    "expiring": Scenario(
        f"{{count:,}} deferred webhooks, {SINGLY}, each with `expiresAt` and a `correlationId`.",
        fields={"expiresAt": "2100-01-01T00:00:00Z", "correlationId": "sale"},
        peers=(),
        baseline="webhook",
    ),
    "callbacks": Scenario(
        f"{{count:,}} deferred webhooks, {SINGLY}, each of which causes a callback meanwhile.",
        called_back=True,
        peers=(),
        baseline="webhook",
    ),
    "rich-email": Scenario(
        f"{{count:,}} deferred emails, {SINGLY}, each with HTML, an unsubscribe link and an attachment of 3 kB.",
        channel="email",
        address=f"{NAME}@example.com",
        fields={
            "html": "<p>The <b>sale</b> is on.</p>",
            "category": "offers",
            "attachments": [{"filename": "offers.txt", "content": "b2Zm" * 1000}],
        },
        settings={"PUBLIC_URL": "https://tidings.example"},
        peers=(),
        baseline="email",
    ),
    "scheduled": Scenario(
        "{count:,} webhooks with the same `sendAt`, timed from then.",
        features.scheduled,
        peers=(),
    ),
    "opt-outs": Scenario(
        f"{{count:,}} contacts are suppressed and as many unsubscribe, {SINGLY}. Then as many deferred webhooks"
        " each skip a suppressed first contact.",
        features.opt_outs,
        peers=(),
        baseline="webhook",
    ),
    "alertmanager": Scenario(
        f"{{count:,}} alerts through the hook to a webhook, {SINGLY}.",
        features.alerts,
        peers=(),
        baseline="webhook",
    ),
    "storm": Scenario(
        f"{{count:,}} deferred webhooks, {SINGLY}, to a receiver that always answers 500. The lag runs from the"
        " last call until every one has been routed to its retry queue.",
        extremes.storm,
        reply=http_reply("500 Internal Server Error"),
        peers=(),
        baseline="webhook",
    ),
    "idle": Scenario(f"{extremes.IDLE_SECONDS} s with nothing to do.", extremes.idle, peers=()),
}
for size, rows in {"100k": 100_000, "1m": 1_000_000}.items():
    for name, trial, description in (
        (
            "stored",
            extremes.stored,
            f"{{count:,}} deferred webhooks, {SINGLY}, with {{rows:,}} already stored.",
        ),
        (
            "queued",
            extremes.queued,
            "{rows:,} webhooks queued before the worker starts, and timed from then.",
        ),
    ):
        baseline = f"{name}-100k" if size == "1m" else None
        SCENARIOS[f"{name}-{size}"] = Scenario(description, trial, rows=rows, peers=(), baseline=baseline)

GROUPS = {
    "fairness": fairness.SCENARIOS,
    "pauses": pauses.SCENARIOS,
    "stalls": stalls.SCENARIOS,
    "distance": distance.SCENARIOS,
    "people": people.SCENARIOS,
    "digests": digests.SCENARIOS,
    "inbox": inbox.SCENARIOS,
}
for group in GROUPS.values():
    SCENARIOS |= group
GROUPS["all"] = SCENARIOS
