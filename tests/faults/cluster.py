"""Three RabbitMQ nodes, so that a queue's leader can be lost."""

import json
import signal
import time
from contextlib import ExitStack, contextmanager

from tests.support.local_servers import ClusterNode
from tidings.local.rabbitmq import Epmd

NAMES = ("one", "two", "three")


@contextmanager
def cluster(directory):
    with ExitStack() as stack:
        epmd = stack.enter_context(Epmd(directory / "epmd"))
        nodes = [ClusterNode(directory / name, name, epmd) for name in NAMES]
        for node in nodes:
            stack.callback(node.close, timeout=0)
            node.start()
        for node in nodes[1:]:
            node.ctl("join_cluster", nodes[0].node)
        yield nodes


def lose_leader(ledger, nodes):
    queues = json.loads(nodes[0].ctl("list_queues", "name", "leader", "members", "--formatter", "json"))
    [work] = [queue for queue in queues if queue["name"] == "notifications"]
    assert len(work["members"]) == 3, work
    [leader] = [node for node in nodes if node.node == work["leader"]]
    seen, killed_at = len(ledger.exchanges), time.monotonic()
    leader.send_signal(signal.SIGKILL)
    ledger.wait_for_progress(count=1)
    timed = {"delivery resumed after the loss of a leader": time.monotonic() - killed_at}
    ledger.wait_for_progress(count=300)
    timed["slowest reply without the broker"] = max(each.seconds for each in ledger.exchanges[seen:])
    leader.start()
    ledger.wait_for_progress(count=300)
    return timed
