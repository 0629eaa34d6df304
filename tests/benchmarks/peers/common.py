"""What the peers share: the request model, the SQL and the messages. Run it to create the tables."""

import os
from email.mime.text import MIMEText
from urllib.parse import urlsplit

from pydantic import BaseModel
from sqlalchemy import create_engine, text

AMQP_URL = os.environ["TIDINGS_AMQP_URL"]
DATABASE_URL = os.environ["TIDINGS_DATABASE_URL"]
ASYNC_URL = DATABASE_URL.replace("postgresql://", "postgresql+asyncpg://")
SYNC_URL = DATABASE_URL.replace("postgresql://", "postgresql+psycopg://")
POOL = {"pool_size": 20, "max_overflow": 0, "isolation_level": "AUTOCOMMIT"}

SMTP = urlsplit(os.environ["TIDINGS_SMTP_URL"])
EMAIL_FROM = os.environ["TIDINGS_EMAIL_FROM"]
TELEGRAM_URL = "{TIDINGS_TELEGRAM_API_URL}/bot{TIDINGS_TELEGRAM_TOKEN}/sendMessage".format_map(os.environ)

TABLES = (
    "create table peer_notifications (id text primary key, body text, status text)",
    "create table peer_attempts (id text, code int, at timestamptz default now())",
    "create index on peer_attempts (id)",
)
ACCEPT = text("insert into peer_notifications values (:id, :body, 'queued') on conflict do nothing")
STATUS = text("select status from peer_notifications where id = :id")
RECORD = text(
    "with done as (update peer_notifications set status = 'sent' where id = :id)"
    " insert into peer_attempts (id, code) values (:id, :code)"
)


class Contact(BaseModel):
    type: str
    value: str


class Notification(BaseModel):
    id: str
    contacts: list[Contact]
    message: str
    isImmediate: bool = False  # noqa: N815


def email(note_id, recipient, message):
    # MIMEText is several times cheaper than EmailMessage.
    mail = MIMEText(message, "plain", "utf-8")
    mail["From"] = EMAIL_FROM
    mail["To"] = recipient
    mail["Subject"] = "Notification"
    mail["Message-ID"] = f"<{note_id}@example.com>"
    return mail.as_string()


if __name__ == "__main__":
    with create_engine(SYNC_URL).begin() as db:
        for statement in TABLES:
            db.execute(text(statement))
