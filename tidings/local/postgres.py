"""A private PostgreSQL."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

from shared.model.errors import SetupError
from tidings.local.files import write_private
from tidings.local.ports import LOOPBACK
from tidings.local.process import Command
from tidings.local.server import Server
from tidings.places import is_root

DEFAULT_VERSION = "18"  # a data directory opens only with the major version that made it
USER = "tidings"
DATABASE = "postgres"


class Postgres(Server):
    title = "PostgreSQL"
    package = "postgresql"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave

    def __init__(self, directory: Path, version: str = DEFAULT_VERSION) -> None:
        super().__init__(directory, version)
        self.port = self._port("port")
        self._password = self._secret("password")
        self.url = f"postgresql://{USER}:{self._password}@{LOOPBACK}:{self.port}/{DATABASE}"
        self._data = self.directory / "data"
        self._os_user = pwd.getpwnam("nobody") if is_root() else None  # PostgreSQL refuses to run as root

    def _prepare(self) -> Command:
        if self._os_user:
            self._check_reachable(self.prefix, "TIDINGS_CACHE_DIR")
            self._check_reachable(self.directory, "the data directory")
        if not self._data.exists():
            self._create_cluster()
        settings = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [self.prefix / "bin/postgres", "-D", self._data, *options]

    def _answers(self) -> bool:
        address = [f"--host={LOOPBACK}", f"--port={self.port}", f"--username={USER}", f"--dbname={DATABASE}"]
        probe = [str(self.prefix / "bin/pg_isready"), "--quiet", *address]
        return subprocess.run(probe, env=self._environment(), start_new_session=True).returncode == 0

    def _process_options(self) -> dict[str, Any]:
        options = super()._process_options()
        if self._os_user:
            options |= {"user": self._os_user.pw_uid, "group": self._os_user.pw_gid, "extra_groups": []}
        return options

    def _check_reachable(self, path: Path, remedy: str) -> None:
        if subprocess.run(["test", "-x", path], **self._process_options()).returncode != 0:
            raise SetupError(
                f"PostgreSQL cannot run as root, and the user `nobody`, who runs it instead, cannot reach "
                f"{path}. Move {remedy} out of any private directory, for example under /var/lib"
            )

    def _create_cluster(self) -> None:
        """Builds it aside and renames it, so that an interrupted initdb leaves no half of one."""
        draft = self.directory / "data.new"
        password_file = self.directory / "password"
        if draft.exists():
            shutil.rmtree(draft)
        draft.mkdir(mode=0o700)
        write_private(password_file, self._password)
        if self._os_user:
            for path in (draft, password_file):
                os.chown(path, self._os_user.pw_uid, self._os_user.pw_gid)
        login = [f"--username={USER}", f"--pwfile={password_file}", "--auth=scram-sha-256"]
        initdb = self._spawn([self.prefix / "bin/initdb", "-D", draft, "-E", "UTF8", "--locale=C", *login])
        if initdb.popen.wait() != 0:
            raise self.failure("could not create its data directory")
        password_file.unlink()
        draft.rename(self._data)
