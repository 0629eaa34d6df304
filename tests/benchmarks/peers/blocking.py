"""The gateway and the task body of Celery and Dramatiq."""

import smtplib

import urllib3
from fastapi import FastAPI
from sqlalchemy import create_engine

from tests.benchmarks.peers import common
from tests.benchmarks.peers.common import ACCEPT, RECORD, STATUS, Notification

engine = create_engine(common.SYNC_URL, **common.POOL)
# The default of 10 pools would drop connections when there are many receivers.
http = urllib3.PoolManager(num_pools=256, maxsize=256)
idle_smtp = []


def post(url, body):
    reply = http.request("POST", url, json=body, timeout=10)
    if reply.status >= 300:
        raise RuntimeError(reply.status)
    return reply.status


def send_webhook(note, url):
    return post(url, note)


def send_telegram(note, chat):
    return post(common.TELEGRAM_URL, {"chat_id": chat, "text": note["message"]})


def send_email(note, address):
    try:
        smtp = idle_smtp.pop()
    except IndexError:
        smtp = smtplib.SMTP(common.SMTP.hostname, common.SMTP.port, local_hostname="localhost", timeout=10)
    smtp.sendmail(common.EMAIL_FROM, [address], common.email(note["id"], address, note["message"]))
    idle_smtp.append(smtp)
    return 250


SEND = {"webhook": send_webhook, "telegram": send_telegram, "email": send_email}


def deliver(note):
    with engine.connect() as db:
        if db.scalar(STATUS, {"id": note["id"]}) == "sent":
            return
    contact = note["contacts"][0]
    code = SEND[contact["type"]](note, contact["value"])
    with engine.connect() as db:
        db.execute(RECORD, {"id": note["id"], "code": code})


def gateway(enqueue):
    app = FastAPI()

    @app.post("/notifications", status_code=202)
    def accept(note: Notification) -> dict[str, str]:
        with engine.connect() as db:
            db.execute(ACCEPT, {"id": note.id, "body": note.model_dump_json()})
        (deliver if note.isImmediate else enqueue)(note.model_dump())
        return {"id": note.id}

    return app
