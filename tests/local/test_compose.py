"""compose.yaml and the Dockerfile, as far as they can be tried without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from tests.local.support import clean_environment, free_port
from tests.support.manual import ROOT, runs
from tests.support.waiting import eventually
from tidings.local.mailpit import Mailpit
from tidings.local.ports import answers_ok
from tidings.local.process import Process
from tidings.local.programs import install

SECRETS = ["POSTGRES_PASSWORD", "RABBITMQ_PASSWORD", "TIDINGS_API_KEY", "TIDINGS_SECRET_KEY"]
ENV_FILE = "".join(f"{name}=chosen{number}\n" for number, name in enumerate(SECRETS))


def compose_config(directory, env_file):
    shutil.copy(ROOT / "compose.yaml", directory)
    (directory / ".env").write_text(env_file)
    command = [install("docker-compose", "5") / "bin/docker-compose", "config", "--format=json"]
    return subprocess.run(command, cwd=directory, env={"HOME": directory}, capture_output=True, text=True)


@pytest.fixture
def services(tmp_path):
    result = compose_config(tmp_path, ENV_FILE + "TIDINGS_RETRY_DELAYS=1s\nTIDINGS_AMQP_URL=amqp://foreign\n")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)["services"]


@pytest.fixture
def image(tmp_path):
    """The image's environment, installed by the Dockerfile's command from what .dockerignore lets in."""
    context, environment = tmp_path / "src", tmp_path / "opt"
    context.mkdir()
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, context / name)
    [command] = re.findall(r"^RUN (uv .+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    # These two would only make the test slower.
    command = command.replace(" --no-cache --compile-bytecode", "").replace("/opt/tidings", str(environment))
    subprocess.run(
        ["sh", "-c", command], cwd=context, env=os.environ | {"UV_PYTHON": sys.executable}, check=True
    )
    return environment


@pytest.mark.parametrize("secret", SECRETS)
def test_no_secret_has_a_default(tmp_path, secret):
    result = compose_config(tmp_path, (ROOT / ".env.example").read_text() + ENV_FILE.replace(secret, "OTHER"))
    assert result.returncode != 0
    assert secret in result.stderr


@runs(script="deployment#docker-compose sh")
def test_the_manuals_env_file_is_enough(tmp_path, script):
    """All but the `docker` command, which needs an engine."""
    subprocess.run(["bash", "-ec", f"docker() {{ :; }}\n{script}"], cwd=tmp_path, check=True)
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    result = compose_config(tmp_path, (tmp_path / ".env").read_text())
    assert len(json.loads(result.stdout)["services"]["gateway"]["environment"]["TIDINGS_API_KEY"]) == 64


def test_only_the_gateway_and_the_inbox_are_published_and_only_on_loopback(services):
    published = {
        (name, port["host_ip"]) for name, service in services.items() for port in service.get("ports", [])
    }
    assert published == {("gateway", "127.0.0.1"), ("mailpit", "127.0.0.1")}
    assert "container_name" not in services["worker"]


def test_settings_in_the_env_file_reach_every_tidings_container(services):
    for name in ("migrate", "gateway", "worker"):
        assert services[name]["environment"]["TIDINGS_RETRY_DELAYS"] == "1s"
        assert services[name]["environment"]["TIDINGS_AMQP_URL"] == "amqp://tidings:chosen1@rabbitmq:5672/"


def test_its_commands_and_health_checks_work(services, image, place, servers, receiver):
    """Only the addresses are changed: every container's host and port become loopback ones."""
    with ExitStack() as stack:
        mailpit = stack.enter_context(Mailpit(place / "mailpit"))
        settings = services["gateway"]["environment"]
        settings["TIDINGS_DATABASE_URL"], settings["TIDINGS_AMQP_URL"] = (
            servers.new_database(),
            servers.new_vhost(),
        )
        settings["TIDINGS_SMTP_URL"] = settings["TIDINGS_SMTP_URL"].replace(
            "smtp://mailpit:1025", mailpit.url
        )
        settings["TIDINGS_APPRISE_TARGETS"] = f"ops={receiver.url.replace('http', 'json', 1)}"
        path = f"{image / 'bin'}:{os.environ['PATH']}"
        options = {"cwd": place, "env": clean_environment(PATH=path, **settings)}
        ports = {"gateway": free_port(), "worker": free_port()}

        def local(name, command):
            return [
                word.replace("0.0.0.0", "127.0.0.1").replace("8000", str(ports[name])) for word in command
            ]

        def is_healthy(name):
            check = local(name, services[name]["healthcheck"]["test"][1:])
            return subprocess.run(check, capture_output=True, **options).returncode == 0

        shutil.copy(ROOT / "pyproject.toml", place)  # as the Dockerfile does
        subprocess.run(["alembic", "upgrade", "head"], check=True, **options)
        subprocess.run(services["migrate"]["command"], check=True, **options)
        assert not is_healthy("worker")
        for name in ports:
            stack.callback(Process(local(name, services[name]["command"]), **options).stop)
        eventually(lambda: all(answers_ok(port, "/health/ready") for port in ports.values()))
        assert all(map(is_healthy, ports))

        with httpx.Client(trust_env=False) as client:
            client.post(
                f"http://127.0.0.1:{ports['gateway']}/notifications",
                headers={"Authorization": f"Bearer {settings['TIDINGS_API_KEY']}"},
                json=[
                    {"contacts": [{"type": channel, "value": value}], "message": "Hello"}
                    for channel, value in (("email", "user@example.com"), ("apprise", "ops"))
                ],
            ).raise_for_status()
            (mail,) = eventually(
                lambda: client.get(f"{mailpit.inbox_url}/api/v1/messages").json()["messages"]
            )
        assert mail["Snippet"] == "Hello"
        assert len(eventually(lambda: receiver.calls)) == 1
