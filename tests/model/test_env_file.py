"""`.env`, and the passwords in it."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shared.broker.reconnect import amqp_urls
from shared.features.installation.doctor import examine
from shared.model.env_file import read_env_file
from shared.model.errors import SetupError
from shared.providers.smtp.relay_url import parse_relays
from shared.settings import AccessSettings, BrokerSettings, LogSettings, load
from tidings.client.target import find_secret_key
from tidings.local.environment import environment


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def write(*lines):
    Path(".env").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("'a${b}c'", "a${b}c"),
        (" 'a${SET}$SET$$' # note", "a${SET}$SET$$"),
        (r"'a\\b\n #c'", r"a\\b\n #c"),
        (r"'it\'s'", "it's"),
        ("a${SET}c", "a1c"),
        ('"a${SET}c${b:-2}"', "a1c2"),
        ("${QUOTED}", "${SET}"),
        ("a$b$$c#d", "a$b$$c#d"),
        ("${b}", None),
    ],
)
def test_only_single_quotes_keep_a_variable_as_written(monkeypatch, written, value):
    monkeypatch.setenv("SET", "1")
    write("# it's = 'a comment'", "QUOTED='${SET}'", "", f"export TIDINGS_API_KEY={written}")
    key = load(AccessSettings).api_key
    assert (key and key.get_secret_value()) == value


@given(st.text(st.sampled_from("ab${}:-#\"' =\né"), min_size=1))
def test_any_password_survives_single_quotes(password):
    escaped = password.replace("'", "\\'")
    assert read_env_file(f"A='{escaped}'\nB=2", {"a": "1"}) == {"A": password, "B": "2"}


@pytest.mark.parametrize("written", ["hunter${b}2", '"hunter${b}2"', "'hunter2", "'hunter'2'"])
def test_a_value_that_would_be_altered_or_skipped_stops_only_what_needs_it(monkeypatch, written):
    write("OTHER=x${b}", f"TIDINGS_API_KEY={written}", "TIDINGS_LOG_LEVEL=debug")
    with pytest.raises(SetupError, match=r"TIDINGS_API_KEY in \.env: .*quote") as caught:
        load(AccessSettings)
    assert "hunter" not in str(caught.value)
    assert load(LogSettings).log_level == "debug"
    monkeypatch.setenv("TIDINGS_API_KEY", "given")
    assert load(AccessSettings).api_key.get_secret_value() == "given"


def test_the_commands_and_dev_read_it_alike(tmp_path):
    write("TIDINGS_SECRET_KEY='a${b}'", "TIDINGS_SMTP_URL='smtp://u:p@${b}@mail.example.com'")
    assert find_secret_key(None) == "a${b}"
    settings = environment(tmp_path, database_url="", amqp_url="", smtp_url="")
    [relay] = parse_relays(settings["TIDINGS_SMTP_URL"])
    assert (relay.password, relay.host) == ("p@${b}", "mail.example.com")


def test_a_virtual_environment_of_that_name_is_no_file():
    Path(".env").mkdir()
    assert load(LogSettings).log_level == "info"


def test_an_amqp_password_may_hold_an_at_sign():
    write("TIDINGS_AMQP_URL='amqp://u:p@s${s}@one/v,amqp://u:p%40ss@two'")
    urls = amqp_urls(load(BrokerSettings), "test")
    assert [(url.password, url.host) for url in urls] == [("p@s${s}", "one"), ("p@ss", "two")]


def test_an_amqp_url_takes_an_encoded_password_and_virtual_host():
    write("TIDINGS_AMQP_URL='amqp://u:p@s%2Fs@one/a%40b?name=me@here'")
    [url] = amqp_urls(load(BrokerSettings), "test")
    assert (url.password, url.host, url.path, url.query["name"]) == ("p@s/s", "one", "/a@b", "me@here")


@pytest.mark.parametrize(
    "password",
    [
        "hunter/2",
        "12/hunter",
        "12?hunter",
        "a@hunter#2",
        "[hunter]",
        "a@hunter/2",
        "a@hunter?2",
        "a@b:1/hunter",
    ],
)
def test_an_amqp_password_that_hides_the_host_is_refused(password):
    write(f"TIDINGS_AMQP_URL='amqp://u:{password}@one/'")
    with pytest.raises(SetupError, match=r"TIDINGS_AMQP_URL: .*percent-encode") as caught:
        load(BrokerSettings)
    assert "hunter" not in str(caught.value)


async def test_doctor_names_each_variable_that_has_no_effect(monkeypatch):
    for name in ("TIDINGS_SMPT_URL", "tidings_log_level", "TIDINGS_HOME"):
        monkeypatch.setenv(name, "info")
    write("TIDINGS_API_KYE=hunter2", "TIDINGS_XYZZY=1", "TIDINGS_HOME=/x", "TIDINGS_URL=http://x", "OTHER=1")
    assert [each.detail async for each in examine() if each.check == "variables"] == [
        "TIDINGS_SMPT_URL in the environment is unknown and has no effect; did you mean TIDINGS_SMTP_URL?",
        "TIDINGS_API_KYE in .env is unknown and has no effect; did you mean TIDINGS_API_KEY?",
        "TIDINGS_HOME has no effect in .env; set it in the environment",
        "TIDINGS_XYZZY in .env is unknown and has no effect; docs/settings.md lists the settings",
    ]
