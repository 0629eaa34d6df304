"""A private RabbitMQ node."""

from pathlib import Path

from shared.model.errors import SetupError
from tidings.local.files import write_private
from tidings.local.ports import LOOPBACK, first_reply
from tidings.local.process import STOP_TIMEOUT, Command
from tidings.local.server import Server

DEFAULT_VERSION = "4.2"
USER = "tidings"
_ERLANG_FLAGS = (
    "-kernel inet_dist_use_interface {127,0,0,1} "
    "-start_epmd false "  # one that Erlang starts is a daemon, and outlives the node
    "+sbwt none +sbwtdcpu none +sbwtdio none"  # busy waiting takes the CPU from our other processes
)


class Epmd(Server):
    """Erlang's name server. Its directory also keeps the node's cookie and password."""

    title = "epmd"
    package = "rabbitmq-server"

    def __init__(self, directory: Path, version: str = DEFAULT_VERSION) -> None:
        super().__init__(directory, version)
        self.port = self._port("port")
        self.cookie = self._secret("cookie")
        self.password = self._secret("password")

    def _prepare(self) -> Command:
        return [self.prefix / "bin/epmd", "-address", LOOPBACK, "-port", str(self.port)]

    def _answers(self) -> bool:
        return bool(first_reply(self.port, b"\x00\x01n"))  # the request for its list of names


class RabbitMQ(Server):
    title = "RabbitMQ"
    package = "rabbitmq-server"

    def __init__(self, directory: Path, version: str = DEFAULT_VERSION) -> None:
        super().__init__(directory, version)
        if " " in str(self.prefix):
            raise SetupError(
                f"RabbitMQ's scripts cannot run from {self.prefix.parent}, as that path has a space; "
                "set TIDINGS_CACHE_DIR to a directory without one"
            )
        self.node = "tidings@localhost"
        self.port = self._port("port")
        self._distribution_port = self._port("distribution_port")
        self._epmd = Epmd(self.directory / "epmd", version)
        self.url = f"amqp://{USER}:{self._epmd.password}@{LOOPBACK}:{self.port}/"

    def stop(self, timeout: float = STOP_TIMEOUT) -> None:
        super().stop(timeout)
        self._epmd.stop()

    def close(self, timeout: float = STOP_TIMEOUT) -> None:
        super().close(timeout)
        self._epmd.close()

    def _script(self, name: str) -> Path:
        return self.prefix / "lib/rabbitmq/sbin" / name  # the wrappers in bin/ set their own locations

    def _prepare(self) -> Command:
        self._epmd.start()
        lines = [
            f"listeners.tcp.1 = {LOOPBACK}:{self.port}",
            f"distribution.listener.interface = {LOOPBACK}",
            f"default_user = {USER}",
            f"default_pass = {self._epmd.password}",
            "log.console = true",
            "log.console.use_colors = off",
            "log.file = false",
        ]
        write_private(self.directory / "rabbitmq.conf", "\n".join(lines) + "\n")
        write_private(self.directory / "enabled_plugins", "[].\n")
        write_private(self.directory / ".erlang.cookie", self._epmd.cookie)
        return [self._script("rabbitmq-server")]

    def _answers(self) -> bool:
        # It listens only once it has booted, and then answers the protocol header with a method frame.
        return first_reply(self.port, b"AMQP\x00\x00\x09\x01").startswith(b"\x01")

    def _environment(self) -> dict[str, str]:
        # Every location is named, so that nothing is read from a system-wide RabbitMQ.
        locations = {
            "RABBITMQ_MNESIA_BASE": "data",
            "RABBITMQ_LOG_BASE": "log",
            "RABBITMQ_CONFIG_FILE": "rabbitmq.conf",
            "RABBITMQ_CONFIG_FILES": "conf.d",
            "RABBITMQ_ADVANCED_CONFIG_FILE": "advanced.config",
            "RABBITMQ_CONF_ENV_FILE": "rabbitmq-env.conf",
            "RABBITMQ_ENABLED_PLUGINS_FILE": "enabled_plugins",
            "RABBITMQ_PID_FILE": "rabbitmq.pid",
        }
        return {
            **super()._environment(),
            **{variable: str(self.directory / name) for variable, name in locations.items()},
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RUNNING_UNDER_SYSTEMD": "true",  # makes the script exec Erlang, so that the pid is the node's
            "ERL_EPMD_PORT": str(self._epmd.port),
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_AFLAGS": _ERLANG_FLAGS,  # rabbitmqctl overwrites ERL_FLAGS
            "LANG": "C.UTF-8",
        }
