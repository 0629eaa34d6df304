"""The OpenAPI document is valid, and a real gateway keeps to it. FUZZ_EXAMPLES and FUZZ_SEED make a longer run."""

import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path
from urllib.parse import quote

import pytest
import schemathesis

from tests.support.fuzzing_hooks import ADDRESS, pinned
from tests.support.smtp_server import SmtpServer
from tests.support.system import API_KEY, System

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
AWKWARD_TEXTS = (" ", "a\0b", "%_\\'", "9" * 5000, "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59")
AWKWARD_VALUES = (*AWKWARD_TEXTS, "\ud800", "", -1, 10**30, 1e308, True, [], [None], ["\0"], {"\0": "\0"})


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


def test_operations_have_short_distinct_names_and_errors_are_problems(document):
    operations = [each for path in document["paths"].values() for each in path.values()]
    names = [each["operationId"] for each in operations]
    assert len(set(names)) == len(names)
    assert [name for name in names if not re.fullmatch("[a-z]+([A-Z][a-z]+){1,2}", name)] == []
    assert "HTTPValidationError" not in document["components"]["schemas"]


def test_only_calls_that_take_one_item_or_an_array_have_two_schemas_for_a_status(document):
    assert {
        (operation["operationId"], status)
        for path in document["paths"].values()
        for operation in path.values()
        for status, reply in operation["responses"].items()
        if len(list(references(reply))) > 1
    } == {
        ("sendNotification", "202"),
        ("sendNotification", "422"),
        ("addSuppression", "200"),
        ("addSuppression", "422"),
        ("saveRecipients", "422"),
    }


def test_every_documented_example_works(lone, document):
    codes = {}
    lone.api.put("/recipients/user-42", json={}).raise_for_status()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            body = operation.get("requestBody", {}).get("content", {}).get("application/json")
            # These need the secret key, which this gateway lacks.
            if body and not path.endswith(("/secret", "/token")) and not path.startswith("/me/"):
                url = path.format(name="order-shipped", id="user-42")
                query = {"to": f"email:{ADDRESS}"} if path.startswith("/hooks") else {}
                for name, example in body["examples"].items():
                    reply = lone.api.request(method, url, params=query, json=example["value"])
                    assert reply.is_success, (method, path, reply.text)
                    assert str(reply.status_code) in operation["responses"]
                    codes[path, name] = reply.status_code
    assert [codes["/notifications", name] for name in ("deferred", "immediate", "array")] == [202, 200, 202]


def fields_of(document, schema):
    """Of the first model in it, if there is one."""
    names = [reference.rpartition("/")[2] for reference in references(schema)]
    return document["components"]["schemas"][names[0]].get("properties", ()) if names else ()


def awkward_requests(document):
    """Valid requests with one awkward value each. Random ones seldom get past their first bad field."""
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parameters = [each for each in operation.get("parameters", ()) if each["in"] == "query"]
            query = {each["name"]: "x" for each in parameters if each.get("required")}
            url, body = path.format(name="order-shipped", id="x"), None
            if content := operation.get("requestBody", {}).get("content", {}).get("application/json"):
                example = list(content["examples"].values())[-1]["value"]
                body = example[0] if isinstance(example, list) else example
            fields = fields_of(document, content["schema"]) if content else ()
            for value in AWKWARD_TEXTS:
                if "{" in path:
                    yield (
                        operation,
                        method,
                        path.format_map(defaultdict(lambda v=value: quote(v))),
                        query,
                        body,
                    )
                for each in parameters:
                    yield operation, method, url, query | {each["name"]: value}, body
            for field, value in product(fields, AWKWARD_VALUES):
                yield operation, method, url, query, body | {field: value}


def test_awkward_values_get_only_documented_replies(lone, document):
    wrong = []
    for operation, method, url, query, body in awkward_requests(document):
        reply = lone.api.request(method, url, params=pinned(query), content=body and json.dumps(pinned(body)))
        if reply.is_server_error or str(reply.status_code) not in operation["responses"]:
            wrong.append(f"{reply.status_code} {method} {url} {query} {body!a}"[:300])
    assert not wrong, "\n".join(wrong)


def test_no_generated_recipient_or_callback_survives_the_hook():
    generated = [{"Contacts": [{"type": "slack", "value": "http://127.0.0.1"}], "callback_url": "x", "id": 1}]
    assert pinned(generated) == [{"Contacts": [{"type": "email", "value": ADDRESS}], "id": 1}]


def test_generated_requests_get_no_server_error_and_only_documented_replies(lone, tmp_path):
    examples = os.environ.get("FUZZ_EXAMPLES")
    options = {
        "header": f"Authorization: Bearer {API_KEY}",
        "checks": CHECKS,
        "phases": "examples,coverage,fuzzing" if examples else "fuzzing",
        "max-examples": examples or 5,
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
