"""Celery with gevent, on a quorum queue."""

from celery import Celery

from tests.benchmarks.peers import blocking
from tests.benchmarks.peers.common import AMQP_URL

celery = Celery(broker=AMQP_URL)
celery.conf.update(
    task_acks_late=True,
    task_ignore_result=True,
    task_default_queue_type="quorum",
    broker_transport_options={"confirm_publish": True},
    broker_pool_limit=40,
    worker_enable_remote_control=False,
)
deliver = celery.task(blocking.deliver, name="deliver")
app = blocking.gateway(deliver.delay)
