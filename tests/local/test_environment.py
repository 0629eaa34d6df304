import json

import pytest

from tidings.local.environment import environment
from tidings.local.output import readable

SERVERS = {"database_url": "postgresql://ours", "amqp_url": "amqp://ours", "smtp_url": "smtp://ours"}


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def test_keys_are_generated_once_and_kept_private(tmp_path):
    first = environment(tmp_path, **SERVERS)
    assert environment(tmp_path, **SERVERS) == first
    assert (tmp_path / "keys.json").stat().st_mode & 0o077 == 0
    (tmp_path / "keys.json").unlink()
    assert environment(tmp_path, **SERVERS)["TIDINGS_API_KEY"] != first["TIDINGS_API_KEY"]


def test_foreign_servers_are_never_used(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDINGS_DATABASE_URL", "postgresql://foreign")
    monkeypatch.setenv("tidings_amqp_url", "amqp://foreign")
    settings = environment(tmp_path, **SERVERS)
    assert not [name for name, value in settings.items() if "://foreign" in value]
    assert settings["TIDINGS_AMQP_URL"] == "amqp://ours"


def test_the_users_other_settings_win(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDINGS_RETRY_DELAYS", "1s")
    (tmp_path / ".env").write_text(
        "TIDINGS_ALLOWED_NETWORKS=10.0.0.0/8\nTIDINGS_API_KEY=mine\nTIDINGS_SMTP_URL="
    )
    settings = environment(tmp_path, **SERVERS)
    assert settings["TIDINGS_RETRY_DELAYS"] == "1s"
    assert settings["TIDINGS_ALLOWED_NETWORKS"] == "10.0.0.0/8"
    assert settings["TIDINGS_API_KEY"] == "mine"
    assert settings["TIDINGS_SMTP_URL"] == "smtp://ours"


def test_a_log_line_is_made_readable():
    entry = {"timestamp": "2030-01-02T03:04:05.678Z", "level": "info", "message": "Sent", "id": "a\x1b[2J"}
    assert readable("worker", json.dumps(entry)) == r"worker  | 03:04:05 info Sent id=a\u001b[2J"


@pytest.mark.parametrize("line", ["Traceback (most recent call last):", "42", "[]", '{"a": 1}'])
def test_any_other_line_is_passed_on(line):
    assert readable("worker", line) == f"worker  | {line}"
