"""Dramatiq with threads. It declares classic queues, which cost the broker less than quorum queues."""

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from tests.benchmarks.peers import blocking
from tests.benchmarks.peers.common import AMQP_URL

dramatiq.set_broker(RabbitmqBroker(url=AMQP_URL, confirm_delivery=True))
deliver = dramatiq.actor(blocking.deliver)
app = blocking.gateway(deliver.send)
