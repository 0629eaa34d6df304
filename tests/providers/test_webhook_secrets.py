"""Receivers that share a host cannot forge calls to each other."""

import hmac
from base64 import b64encode

import pytest
from standardwebhooks import Webhook, WebhookVerificationError
from typer.testing import CliRunner

from shared.model.errors import NotFoundError, SetupError
from shared.providers.webhook.signing import webhook_secret
from tests.support.suppressions import Shop
from tests.support.system import API_KEY, SECRET_KEY
from tidings.cli import app

HOST = "https://hooks.example"
SPELLINGS = [
    [HOST, f"{HOST}/", " HTTPS://Hooks.Example:443/? ", "https://me:pw@hooks.example/#top"],
    [f"{HOST}/a~", f"{HOST}/%61%7e", f"{HOST}:443/a%7E?#top"],
    [f"{HOST}/é x?é", f"{HOST}/%c3%a9%20x?%C3%A9"],
    ["https://bücher.example/a", "https://XN--BCHER-KVA.example/a"],
    [f"{HOST}/?to=a", f"{HOST}?to=%61"],
    *(
        [HOST + rest]
        for rest in ("/a", "/A", "/a/", "/a/b", "/a%2Fb", "/a%252Fb", "/a?b", "/a%3Fb", "/?to=b")
    ),
    *([HOST + rest] for rest in ("//", "/a/..", "/b/../a", "/%00", ":8443/a")),
]


def test_equal_urls_share_a_secret_and_no_others_do():
    secrets = [{webhook_secret("key", "shop", url) for url in equal} for equal in SPELLINGS]
    assert [len(each) for each in secrets] == [1] * len(SPELLINGS)
    assert len(set.union(*secrets)) == len(SPELLINGS)


def test_an_origins_secret_is_the_one_that_receivers_already_hold():
    address_hash = hmac.digest(b"key", b"webhook\0shop\0https://hooks.example", "sha256")
    assert webhook_secret("key", "shop", HOST) == f"whsec_{b64encode(address_hash).decode()}"


@pytest.mark.parametrize(("path", "signatures"), [("/customerA", 2), ("?customer=A", 2), ("", 1)])
def test_a_call_verifies_under_its_url_and_its_origin_only(system, receiver, path, signatures):
    system.wait_for(system.send(receiver.contact(path)), "sent")
    [call] = receiver.calls

    def verify(rest):
        secret = webhook_secret(SECRET_KEY, "default", receiver.url + rest)
        return Webhook(secret).verify(call.body, call.headers)["message"]

    assert verify(path) == verify("") == "Hello"
    assert len(call.headers["webhook-signature"].split()) == signatures
    with pytest.raises(WebhookVerificationError):
        verify("/customerB")


def printed(client, *options, **settings):
    environment = {f"TIDINGS_{name.upper()}": value for name, value in settings.items()}
    arguments = ["webhook-secret", f"{HOST}/a", "--client", client, *options]
    result = CliRunner().invoke(
        app, arguments, env=environment | {"TIDINGS_SECRET_KEY": SECRET_KEY}, catch_exceptions=False
    )
    return result.exit_code, result.stdout.strip()


def test_the_client_is_looked_up_in_the_database(system):
    name = Shop(system).name
    known, unknown = (system.cli("webhook-secret", HOST, "--client", each) for each in (name, "shpo"))
    assert known.stdout.strip() == webhook_secret(SECRET_KEY, name, HOST)
    assert (unknown.returncode, unknown.stdout, "no client `shpo`" in unknown.stderr) == (4, "", True)


def test_the_client_is_looked_up_through_a_gateway(system):
    name, url = Shop(system).name, system.gateway.url
    secret = webhook_secret(SECRET_KEY, name, f"{HOST}/a")
    assert printed(name.upper(), "--url", url, api_key=API_KEY) == (0, secret)
    assert printed(" ") == (2, "")
    with pytest.raises(NotFoundError):
        printed("shpo", url=url, api_key=API_KEY)
    for wrong in ({"api_key": "wrong"}, {}, {"api_key": API_KEY, "url": f"{url}/elsewhere"}):
        with pytest.raises(SetupError, match="cannot check that the client"):
            printed(name, **{"url": url} | wrong)
