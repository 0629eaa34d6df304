"""Publishes dead letters, and makes parked rows due as there is room for them."""

from shared.broker.publisher import Publisher
from shared.delivery.dispatch import Dispatcher
from shared.delivery.throttling.release import Releaser
from shared.features.dead_letters.queue import DeadLetterQueue
from shared.lifecycle.due_work import DueWork
from worker.jobs.poller import Job


def publishing_dead_letters(dlq: DeadLetterQueue, broker: Publisher) -> Job:
    async def step(_: DueWork) -> bool:
        return broker.connected.is_set() and await dlq.publish_due()

    return Job(lambda due: due.dead_letters, step)


def releasing(releaser: Releaser, dispatcher: Dispatcher, broker: Publisher) -> Job:
    """Only for a worker that sends: no other knows how fast the destinations answer."""

    async def step(due: DueWork) -> bool:
        # What is released while the broker is away would all come back at once.
        if broker.failure is None and await releaser.release(any_parked=due.parked):
            dispatcher.wake()
        return False

    return Job(lambda _: True, step)
