"""The OpenAPI document is valid, and a real gateway keeps to it. FUZZ_EXAMPLES and FUZZ_SEED make a longer run."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import schemathesis

from tests.support.fuzzing_hooks import ADDRESS, pinned
from tests.support.smtp_server import SmtpServer
from tests.support.system import API_KEY, System

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture(scope="module")
def smtp():
    with SmtpServer() as server:
        yield server


@pytest.fixture(scope="module")
def lone(servers, smtp):
    """A gateway with no worker and no webhook channel, whose only provider is that SMTP server."""
    with System(servers, secret_key=None, smtp_url=smtp.url, email_from="tidings@example.com") as system:
        system.launch("gateway").ready()
        yield system


@pytest.fixture(scope="module")
def document(lone):
    return lone.api.get("/openapi.json").json()


def references(node):
    if isinstance(node, dict) and "$ref" in node:
        yield node["$ref"]
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from references(child)


def test_the_document_is_valid_and_its_references_resolve(document):
    schemathesis.openapi.from_dict(document).validate()
    assert set(references(document)) <= {
        f"#/components/schemas/{name}" for name in document["components"]["schemas"]
    }


def test_every_documented_example_works(lone, document):
    codes = {}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if body := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                examples = body.get("examples") or {"": {"value": body["example"]}}
                url = path.format(name="order-shipped")
                query = {"to": f"email:{ADDRESS}"} if path.startswith("/hooks") else {}
                for name, example in examples.items():
                    reply = lone.api.request(method, url, params=query, json=example["value"])
                    assert reply.is_success, (method, path, reply.text)
                    assert str(reply.status_code) in operation["responses"]
                    codes[path, name] = reply.status_code
    assert [codes["/notifications", name] for name in ("deferred", "immediate", "array")] == [202, 200, 202]


def test_no_generated_recipient_or_callback_survives_the_hook():
    generated = [{"Contacts": [{"type": "slack", "value": "http://127.0.0.1"}], "callback_url": "x", "id": 1}]
    assert pinned(generated) == [{"Contacts": [{"type": "email", "value": ADDRESS}], "id": 1}]


def test_generated_requests_get_no_server_error_and_only_documented_replies(lone, tmp_path):
    examples = os.environ.get("FUZZ_EXAMPLES")
    options = {
        "header": f"Authorization: Bearer {API_KEY}",
        "checks": CHECKS,
        "phases": "examples,coverage,fuzzing" if examples else "fuzzing",
        "max-examples": examples or 10,
        "seed": os.environ.get("FUZZ_SEED", 1),
        "max-redirects": 0,
        "generation-database": "none",
        "suppress-health-check": "all",
    }
    result = subprocess.run(
        [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{lone.gateway.url}/openapi.json",
            "--no-shrink",
            *(f"--{name}={value}" for name, value in options.items()),
        ],
        env=lone.environment(SCHEMATHESIS_HOOKS="tests.support.fuzzing_hooks", NO_PROXY="127.0.0.1"),
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert lone.count("notifications WHERE body LIKE $1", f"%{ADDRESS}%")
    assert not [entry for entry in lone.gateway.entries() if entry["level"] == "error"]
