"""Choosing the gateway and the key. Nothing here opens a connection."""

import json
from dataclasses import asdict

import pytest

from shared.model.errors import SetupError
from tidings.client.gateway import Gateway
from tidings.client.target import find_gateway, find_secret_key
from tidings.discovery import RunningDev, registered

DEV = RunningDev("http://127.0.0.1:8000", "dev-key", "dev-secret")
OTHER_DEV = RunningDev("http://127.0.0.1:8001", "other-key", "other-secret")
PRODUCTION = "https://tidings.example.com"


@pytest.fixture
def dev():
    with registered(DEV):
        yield


@pytest.mark.parametrize("url", [None, DEV.url, " HTTP://Localhost:8000/ "])
def test_a_running_dev_is_found(dev, url):
    assert find_gateway(url) == Gateway(DEV.url, "dev-key")
    assert find_secret_key(url) == "dev-secret"


def test_settings_win_over_a_running_dev_and_the_option_over_them(dev, tmp_path):
    (tmp_path / ".env").write_text(f"TIDINGS_URL={PRODUCTION}/\nTIDINGS_API_KEY=key\nTIDINGS_SECRET_KEY=root")
    assert find_gateway(None) == Gateway(PRODUCTION, "key")
    assert find_gateway("https://example.org/tidings") == Gateway("https://example.org/tidings", "key")
    assert find_secret_key(None) == "root"


@pytest.mark.parametrize("url", [PRODUCTION, f"{DEV.url}/other", OTHER_DEV.url])
def test_the_keys_of_dev_serve_no_other_url(dev, url):
    with pytest.raises(SetupError, match="TIDINGS_API_KEY is not set"):
        find_gateway(url)
    with pytest.raises(SetupError, match="TIDINGS_SECRET_KEY is not set"):
        find_secret_key(url)


def test_another_key_goes_to_no_guessed_url(dev, monkeypatch):
    monkeypatch.setenv("TIDINGS_API_KEY", "production-key")
    with pytest.raises(SetupError, match="set TIDINGS_URL"):
        find_gateway(None)


def test_two_devs_need_a_choice(dev, monkeypatch):
    with registered(OTHER_DEV):
        with pytest.raises(SetupError, match="choose with --url"):
            find_gateway(None)
        assert find_gateway(OTHER_DEV.url).api_key == "other-key"
        monkeypatch.setenv("TIDINGS_API_KEY", "other-key")
        assert find_gateway(None).url == OTHER_DEV.url


def test_the_entry_of_a_killed_dev_does_not_count(tmp_path):
    (tmp_path / "running").mkdir()
    (tmp_path / "running/8000.json").write_text(json.dumps(asdict(DEV)))
    with pytest.raises(SetupError, match="no `tidings dev` is running"):
        find_gateway(None)


@pytest.mark.parametrize(
    "url",
    ["example.com", "ftp://example.com", "http://", "http://a:b", "http://[", "https://me:pw@example.com"],
)
def test_an_unusable_url_is_refused(url):
    with pytest.raises(SetupError, match="must look like"):
        find_gateway(url)
