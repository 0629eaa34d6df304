"""Templates through the real gateway, its rendering processes, the database and the worker."""

import asyncio
import signal
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gateway.http.problems import problem_of
from shared.features.templates.sandbox import Budget, Sandbox, job
from shared.model.errors import StoreUnavailableError
from tests.support.waiting import eventually

#: Few steps, each of them long.
ENDLESS = "{% for i in range(99999) %}{{ slow.count(2) }}{% endfor %}"


def save(system, **template):
    name = uuid.uuid4().hex
    reply = system.api.put(f"/templates/{name}", json=template)
    assert reply.status_code == 201, reply.text
    return name


def preview(system, template, **sample):
    return system.api.post("/templates/preview", json={"template": template, **sample})


def item(receiver, name, **data):
    return {"id": uuid.uuid4().hex, "contacts": [receiver.contact()], "template": name, "data": data}


def renderers(gateway):
    children = psutil.Process(gateway.process.command_pid).children()
    return [child for child in children if child.status() != psutil.STATUS_ZOMBIE]


def test_versions_are_never_reused_and_equal_content_makes_none(system):
    name = save(system, text="one")
    url = f"/templates/{name}"
    same = system.api.put(url.upper().replace("TEMPLATES", "templates"), json={" Text": "one", "html": None})
    assert (same.status_code, same.json()["version"]) == (200, 1)
    assert system.api.put(url, json=system.api.get(url).json() | {"text": "two"}).json()["version"] == 2
    assert system.api.get(url, params={"version": 1}).json()["text"] == "one"
    listed = system.api.get("/templates", params={"cursor": name[:-1], "limit": 1}).json()["items"]
    assert [(each["name"], each["version"]) for each in listed] == [(name, 2)]
    assert [system.api.delete(url).status_code for _ in range(2)] == [204, 404]
    assert system.api.get(url).status_code == 404
    assert name not in system.api.get("/templates").text
    again = system.api.put(url, json={"text": "one"})
    assert (again.status_code, again.json()["version"]) == (201, 4)
    old = system.api.post(f"{url}/preview?version=2", json={})
    assert old.json()["message"] == "two"
    assert system.api.get(url, params={"client": "another"}).status_code == 404


def test_concurrent_saves_each_get_a_version_of_their_own(system):
    url = f"/templates/{uuid.uuid4().hex}"
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(lambda n: system.api.put(url, json={"text": f"t{n}"}).json(), range(12)))
    assert sorted(reply["version"] for reply in replies) == list(range(1, 13))
    for n, reply in enumerate(replies):
        assert system.api.get(url, params={"version": reply["version"]}).json()["text"] == f"t{n}"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ({"subject": "s"}, "text: is required"),
        ({"txet": "a"}, "did you mean `text`"),
        ({"text": "a", "locales": {"pt_BR": {"html": "a\n{% if %}"}}}, "locales.pt-br.html: line 2"),
        ({"text": "a", "channels": {"smss": {"text": "b"}}}, "did you mean `sms`"),
        ({"text": "a", "locales": {"de": {"text": "b"}, "DE": {"text": "c"}}}, "given twice"),
        ({"text": "a\x00"}, "NUL"),
        ({"text": "{{ " + "(" * 9000 + " }}"}, "line 1"),
    ],
)
def test_a_bad_template_is_refused_with_its_cause(system, template, cause):
    reply = system.api.put("/templates/bad", json=template)
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


@pytest.mark.parametrize(
    ("locale", "channel", "subject", "message", "html"),
    [
        (None, None, "S", "T", "H"),
        ("fr", "sms", "S", "sms", None),
        ("pt_BR", "email", "S-br", "T-pt", None),
        ("pt-BR", "sms", "S-br", "sms-pt", None),
        ("pt-PT", "email", "S", "T-pt", None),
        ("de", "sms", "S", "H-de", "<p>H-de</p>"),
    ],
)
def test_the_language_is_chosen_before_the_channel(system, locale, channel, subject, message, html):
    template = {"subject": "S", "text": "T", "html": "H", "channels": {"sms": {"text": "sms"}}}
    template["locales"] = {
        "pt": {"text": "T-pt", "channels": {"sms": {"text": "sms-pt"}}},
        "pt-BR": {"subject": "S-br"},
        "de": {"html": "<p>H-de</p>"},
    }
    reply = preview(system, template, locale=locale, channel=channel)
    assert reply.json() == {"subject": subject, "message": message, "html": html}


def test_data_stays_text_and_optional_variables_may_be_absent(system):
    text = "{{ v }}{% if a %}A{% endif %}{{ b is defined }}{{ c|default('C') }}{{ null }}{{ self_ }}"
    data = {"v": "<b>\r\n{{ 1 }}", "null": None, "self_": "!", "self": 1, "template_name": 2}
    assert preview(system, {"subject": "{{ v }}", "text": text, "html": "{{ v }}"}, data=data).json() == {
        "subject": "<b> {{ 1 }}",
        "message": "<b>\r\n{{ 1 }}FalseC!",
        "html": "&lt;b&gt;\r\n{{ 1 }}",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{{ user.name }}", "`user.name` is undefined"),
        ("{{ user.items }}", "items` is undefined"),
        ("{{ values }}", "`values` is undefined"),
        ("{{ absent|length }}", "undefined"),
        ("a{{ absent|urlencode }}", "undefined"),
        ("a{{ absent|e }}", "undefined"),
        ("a{{ absent|join }}", "undefined"),
        ("a{{ [user.first, 'b']|join(' ') }}", "undefined"),
        ("{{ [user]|map(attribute='price')|sum }}", "undefined"),
        ("{{ [user]|sum(attribute='price') }}", "undefined"),
        ("a{{ absent|indent(2) }}", "undefined"),
        ("{{ none|title }}", "null"),
        ("{{ namespace }}", "`namespace` is undefined"),
        ("{{ user.__class__ }}", "is undefined"),
        ("{% include 'text' %}", "cannot include"),
        ("{% if user.x %}a{% endif %}", "gives no text"),
        ("{{ 'a\\u0000' }}", "NUL"),
        ("{{ 'x' * 100001 }}", "longer than 100,000"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ 'x' * 10**9 }}", "template: "),
        ("{{ 'a\nb'|indent(10**10) }}", "template: "),
        ("{{ '%9999999999s'|format('a') }}", "template: "),
        (
            "{% set n = namespace(s='x') %}{% for i in range(60) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "template: ",
        ),
        ("{% for i in range(60) %}{{ items.extend(items) }}{% endfor %}", "128 MB"),
        ("{{ items.append(items) }}{{ items|tojson }}", "nests too deeply"),
    ],
)
def test_what_cannot_be_rendered_is_a_422(system, text, cause):
    reply = preview(system, {"text": text}, data={"user": {}, "items": [1]})
    assert (reply.status_code, cause in reply.json()["detail"]) == (422, True), reply.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{% if o.items %}A{% endif %}{{ o.keys is defined }}{{ all[0]['values']|default('D') }}", "FalseD"),
        (
            "{{ o.items|default('') }}{% for k, v in o|items %}{{ k }}{{ v }}{% endfor %}{{ o|tojson }}",
            'a1{"a": 1}',
        ),
        (
            "{{ o.items is defined }}{% for k, v in o.items() %}{{ k }}{% endfor %}{{ o.get('b', 2) }}",
            "Falsea2",
        ),
        ("{{ items is defined }}{{ values|default('D') }}", "FalseD"),
        ("{{ full.items|length }}{{ o.get('a') }}{{ range(3)|count }}{{ 'a b'|urlencode }}", "213a%20b"),
    ],
)
def test_a_key_may_be_named_like_a_method(system, text, message):
    reply = preview(system, {"text": text}, data={"o": {"a": 1}, "all": [{}], "full": {"items": [1, 2]}})
    assert reply.json().get("message") == message, reply.text


def test_escape_does_not_escape_twice(system):
    assert preview(system, {"html": "{{ v|e }}"}, data={"v": "a<b"}).json()["html"] == "a&lt;b"


@pytest.mark.parametrize(("spent", "cause"), [(21, "other items took"), (0, "could not start")])
def test_what_is_not_the_templates_fault_is_to_be_sent_again(monkeypatch, tmp_path, spent, cause):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    [error] = asyncio.run(Sandbox().run("shop", b'{"text": "a"}', [job(None, [""], None)], Budget(spent)))
    assert isinstance(error, StoreUnavailableError)
    assert (problem_of(error).status, cause in problem_of(error).detail) == (503, True)


def test_a_bad_item_fails_alone_and_a_slow_one_holds_up_no_other_template(system, receiver):
    name = save(system, text=f"{{% if slow %}}{ENDLESS}{{% endif %}}n={{{{ n }}}}")
    quick = save(system, text="quick")
    items = [item(receiver, name, n=n) for n in range(300)]
    items[7]["data"] = {}
    items[8]["template"] = "absent"
    items[9]["data"]["slow"] = [1] * 50_000
    with ThreadPoolExecutor() as pool:
        array = pool.submit(system.post, items)
        eventually(lambda: any(each.status() == psutil.STATUS_RUNNING for each in renderers(system.gateway)))
        assert system.post(item(receiver, quick)).status_code == 202
        assert not array.done()
    results = array.result().json()["results"]
    refused = {n: result["error"]["detail"] for n, result in enumerate(results) if result["code"] != 202}
    assert list(refused) == [7, 8, 9]
    assert "`n` is undefined" in refused[7] and "no template" in refused[8] and "more than 1 s" in refused[9]
    eventually(lambda: len(receiver.calls) == 298)
    sent = {call.id: call.json["message"] for call in receiver.calls}
    assert all(sent[each["id"]] == f"n={n}" for n, each in enumerate(items) if n not in refused)


def test_a_retry_sends_what_was_accepted(system, new_receiver):
    name = save(system, text="{{ only_for_others }}", channels={"webhook": {"text": "old {{ n }}"}})
    receiver = new_receiver(503)
    body = item(receiver, name, n=1)
    assert system.post(body).status_code == 202
    assert system.api.delete(f"/templates/{name}").status_code == 204
    system.wait_for(body["id"], "sent")
    assert [call.json["message"] for call in receiver.calls] == ["old 1", "old 1"]
    assert system.post(body).status_code == 200
    assert system.post(item(receiver, name, n=1)).status_code == 422


def test_another_gateway_sees_each_version_and_its_renderer_is_replaced_and_ends_with_it(system, receiver):
    other = system.launch("gateway").ready()
    try:
        name = save(system, text="v0")
        for version in ("v1", "v2"):
            system.api.put(f"/templates/{name}", json={"text": version}).raise_for_status()
            body = item(receiver, name) | {"isImmediate": True}
            assert system.api.post(f"{other.url}/notifications", json=body).status_code == 200
            assert receiver.calls[-1].json["message"] == version
        [first] = renderers(other)
        first.send_signal(signal.SIGKILL)
        assert system.api.post(f"{other.url}/notifications", json=item(receiver, name)).status_code == 202
        [second] = renderers(other)
    finally:
        other.kill()
        system.services.remove(other)

    def ended():
        try:
            return second.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(ended)


def test_filters_keep_their_arguments_and_their_escaping(system):
    template = {
        "text": "{{ '-a-'|trim('-')|upper }} {{ [1, 2.5]|sum }}"
        " {{ [1, true, '<'|safe]|join('&') }} {{ 'a'|indent(1, first=true) }}",
        "html": "{{ words|join('&') }} {{ words|join('<br>'|safe) }} {{ words[0]|upper }} {{ '<hr>'|safe|trim }}",
    }
    template["subject"] = "{{ lines|sum(attribute='n') }} {{ lines|join(d=0, attribute='n') }}"
    wording = preview(system, template, data={"words": ["<a>", "b"], "lines": [{"n": 1}, {"n": 2}]}).json()
    assert wording["subject"] == "3 102"
    assert wording["message"] == "A 3.5 1&True&<  a"
    assert wording["html"] == "&lt;a&gt;&amp;b &lt;a&gt;<br>b &lt;A&gt; <hr>"
