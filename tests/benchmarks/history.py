"""Fills a migrated database with a month of made-up traffic, by SQL."""

import json

import asyncpg

from shared.model.keys import hash_address

TINY_CLIENT = "tiny"
CLIENTS = ("shop", "billing", TINY_CLIENT)
HOT_CONTACT = "orders@example.com"
CAMPAIGNS = ("spring-sale", "new-terms")
DAYS = 30

_SUBJECTS = [
    "Your order has shipped",
    "Your invoice is ready",
    "Confirm your email address",
    "Payment received",
    "Your password was changed",
    "Your parcel is ready for pickup",
    "Your plan renews next week",
]

# `n` counts from the oldest. The moduli are such that status, client and contact do not go together.
_PLAN = f"""
CREATE TEMP TABLE plan AS
SELECT *, (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '70008' || left(md5(n::text), 15))::uuid
          AS key,
       CASE status WHEN 'failed' THEN CASE WHEN permanent THEN rejection ELSE outage END WHEN 'retrying' THEN outage
       END AS error
FROM (
    SELECT n, 'notif-' || n AS id, now() - ($1 - n) * (interval '{DAYS} days' / $1) AS at, n % 300 <> 13 AS permanent,
        CASE WHEN n * 10 / $1 IN (2, 7) THEN 'shop' WHEN n % 9973 = 7 THEN '{TINY_CLIENT}'
             WHEN n % 7 < 3 THEN 'shop' WHEN n % 7 < 5 AND n % 11 > 0 THEN 'billing' ELSE 'default' END AS client,
        CASE WHEN n * 10 / $1 = 2 THEN '{CAMPAIGNS[0]}' WHEN n * 10 / $1 = 7 THEN '{CAMPAIGNS[1]}'
             WHEN n % 3 = 0 THEN 'order-' || n / 9 END AS correlation_id,
        CASE WHEN n % 100 = 13 THEN 'failed' WHEN n % 199 = 5 THEN 'scheduled' WHEN n % 331 = 6 THEN 'suppressed'
             WHEN n % 997 = 8 THEN 'cancelled' WHEN n % 19997 = 9 THEN 'expired'
             WHEN n > $1 - 2000 AND n % 23 = 0 THEN 'retrying' WHEN n > $1 - 2000 AND n % 29 = 0 THEN 'queued'
             ELSE 'sent' END AS status,
        CASE WHEN n % 11 = 0 THEN 0 ELSE 1 + n * 13 % 49999 END AS person
    FROM generate_series(0, $1::int - 1) n
) numbered JOIN people USING (person), LATERAL (
    SELECT CASE channel WHEN 'email' THEN '550 5.1.1 ' || address || ' does not exist' ELSE 'HTTP 410' END AS rejection,
           CASE channel WHEN 'email' THEN '451 4.3.0 Try again later' ELSE 'HTTP 503' END AS outage
) replies ORDER BY n
"""

_ROWS = f"""
INSERT INTO notifications (key, client, id, correlation_id, lane, address_hashes, created_at, body)
SELECT key, client, id, correlation_id, 'default', ARRAY[address_hash], at, format(
    '{{"id":"%s","contacts":[{{"type":"%s","value":"%s"}}],"subject":"%s","message":"%s"%s}}',
    id, channel, address, subject, subject || '. The details are at https://example.com/account/' || n || '.',
    ',"correlationId":"' || correlation_id || '"'
) FROM plan, LATERAL (SELECT '{json.dumps(_SUBJECTS)}'::jsonb ->> (n / 2 % {len(_SUBJECTS)}) AS subject) s;

INSERT INTO address_index (address_hash, client, key) SELECT address_hash, client, key FROM plan;

INSERT INTO states (
    key, status, phase, updated_at, due_at, retry_at, try_number, retry_count, claims, priority, calls_back,
    channel, error
)
SELECT key, status,
       CASE WHEN status = 'scheduled' THEN 'parked' WHEN status IN ('queued', 'retrying') THEN 'ready' ELSE 'done' END,
       at, CASE status WHEN 'scheduled' THEN now() + interval '7 days' END,
       CASE status WHEN 'retrying' THEN now() + interval '20 minutes' END,
       (status = 'retrying')::int, (status = 'retrying')::int, 1, 1, false,
       CASE WHEN error IS NOT NULL THEN channel END, error
FROM plan;

INSERT INTO attempts (key, claim, contact, part, parts, epoch, try_number, at, channel, outcome, detail, duration_ms)
SELECT key, 1, 0, 0, 1, 0, 0, at + interval '20 ms', channel,
       CASE WHEN status IN ('sent', 'suppressed') THEN status WHEN status = 'failed' AND permanent THEN 'permanent'
            ELSE 'transient' END,
       coalesce(error, CASE channel WHEN 'email' THEN '250 2.0.0 OK' ELSE 'HTTP 200' END), 20 + n % 180
FROM plan WHERE status IN ('sent', 'suppressed', 'failed', 'retrying');

INSERT INTO dead_letters (
    id, key, died_at, due_at, published_at, client, reason, lane, channel, error, retry_count, message_id
)
SELECT key, key, at, NULL, at, client, CASE WHEN permanent THEN 'permanent' ELSE 'retries-exhausted' END, 'default',
       channel, error, CASE WHEN permanent THEN 0 ELSE 2 END, id
FROM plan WHERE status = 'failed';

INSERT INTO events (key, at, kind, detail)
SELECT key, died_at + interval '1 s', 'dead', jsonb_build_object('reason', reason) FROM dead_letters
UNION ALL
SELECT key, at + interval '1 s', status, '{{}}' FROM plan WHERE status IN ('cancelled', 'expired');

INSERT INTO suppressions (address_hash, client, category, id, channel, address, reason, detail)
SELECT address_hash, client, '', key, channel, address, 'dead-contact', rejection
FROM plan WHERE status = 'suppressed' AND person > 0 ON CONFLICT DO NOTHING;

INSERT INTO statistics (minute, client, channel, outcome, under_ms, count, total_ms)
SELECT minute, client, channel, outcome, under_ms, calls, calls * under_ms * 3 / 4
FROM (
    SELECT date_trunc('minute', now()) - ago * interval '1 minute' AS minute,
           (1.3 + sin(ago / 229.0)) * (1.1 + 0.25 * sin(ago / 7.0) + 0.3 * random()) AS pace
    FROM generate_series(2879, 0, -1) ago
) minutes, unnest(ARRAY['default', 'shop', 'billing']) client, (VALUES
    ('', 'sent', 0, 100), ('', 'failed', 0, 1),
    ('email', 'sent', 64, 8), ('email', 'sent', 128, 36), ('email', 'sent', 256, 20), ('email', 'sent', 512, 6),
    ('email', 'transient', 1024, 1), ('email', 'permanent', 128, 0.7),
    ('webhook', 'sent', 16, 4), ('webhook', 'sent', 32, 14), ('webhook', 'sent', 64, 9), ('webhook', 'sent', 256, 3),
    ('webhook', 'transient', 512, 1), ('webhook', 'permanent', 32, 0.4)
) AS kinds (channel, outcome, under_ms, share), LATERAL (SELECT round(pace * share)::int AS calls) c
WHERE calls > 0;
"""


def person(number):
    """(channel, address). Number 0 gets one notification in eleven, none of them from `billing`."""
    if number % 10 in (1, 4, 7):
        return "webhook", f"https://hooks.example.com/accounts/{number}"
    return "email", f"account-{number}@example.com" if number else HOT_CONTACT


async def fill(database_url, rows=1_000_000):
    """The ids are `notif-0` and up. One in a hundred is a dead letter, and each campaign is a tenth of the rows.

    Nothing is put into RabbitMQ, and nothing is due for a week.
    """
    people = [(number, *person(number), hash_address(*person(number))) for number in range(50_000)]
    connection = await asyncpg.connect(database_url)
    try:
        await connection.execute(
            "SET work_mem = '256MB'; SET temp_buffers = '512MB';"
            " CREATE TEMP TABLE people (person int, channel text, address text, address_hash uuid)"
        )
        await connection.copy_records_to_table("people", records=people)
        await connection.execute(_PLAN.replace("$1", str(int(rows))))
        await connection.execute(_ROWS)
        await connection.execute("VACUUM ANALYZE")
    finally:
        await connection.close()
