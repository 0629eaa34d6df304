"""The servers of `tidings dev`, with what only tests do to them: signals, rabbitmqctl and clustering."""

import subprocess

from tidings.local import postgres, rabbitmq, tree
from tidings.local.ports import LOOPBACK
from tidings.local.process import STOP_TIMEOUT
from tidings.local.server import Server


def _signal_all(server, number):
    """After SIGKILL, the server's processes are gone when this returns."""
    if server.process:
        tree.send_to_all(server.process.root, number)


class Postgres(postgres.Postgres):
    def send_signal(self, number):
        _signal_all(self, number)


class RabbitMQ(rabbitmq.RabbitMQ):
    def __init__(self, directory, version=rabbitmq.DEFAULT_VERSION, *, config=()):
        """`config` adds lines to rabbitmq.conf."""
        super().__init__(directory, version)
        self.config = config

    def ctl(self, *arguments):
        """Runs rabbitmqctl against this node, and returns what it printed."""
        result = subprocess.run(
            [self._script("rabbitmqctl"), "--node", self.node, "--quiet", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            **self._process_options(),
        )
        assert result.returncode == 0, f"rabbitmqctl {arguments[0]} failed:\n{result.stdout}{result.stderr}"
        return result.stdout

    def send_signal(self, number):
        _signal_all(self, number)
        _signal_all(self._epmd, number)

    def _prepare(self):
        command = super()._prepare()
        with (self.directory / "rabbitmq.conf").open("a") as file:
            file.writelines(f"{line}\n" for line in self.config)
        return command


class ClusterNode(RabbitMQ):
    """Nodes that are given one `epmd` share its cookie and password. It outlives each of them."""

    def __init__(self, directory, name, epmd):
        super().__init__(directory)
        self._epmd.close()
        self._epmd, self.node = epmd, f"{name}@localhost"
        self.url = f"amqp://{rabbitmq.USER}:{epmd.password}@{LOOPBACK}:{self.port}/"

    def send_signal(self, number):
        _signal_all(self, number)

    def stop(self, timeout=STOP_TIMEOUT):
        Server.stop(self, timeout)

    def close(self, timeout=STOP_TIMEOUT):
        Server.close(self, timeout)
