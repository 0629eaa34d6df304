"""What a template's source means, through the engine in this process."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from minijinja import Environment, TemplateError

from shared.features.templates.engine import Compiled
from shared.model import exact_json
from shared.model.errors import InvalidInputError

DATA = """{
    "name": "Ana", "null": null, "three": "3", "ten": " 10 ", "word": "many", "grouped": "1,000", "flag": "False",
    "items": [1, 2], "nothing": [], "blank": "", "ids": ["10", "9"], "holes": [null, "a"],
    "user": {"nick": null, "tags": ["a"]}, "box": {"length": 7}, "long": "Hello big wide world",
    "rows": [{"n": "10", "k": "b"}, {"n": 3, "k": "A"}, {"n": "7", "k": "c"}],
    "fine": 1.123456789012345678, "price": 1234.50, "huge": 12345678901234567890123,
    "line": {"price": 2.50, "weight": 2.5}, "prices": [0.10, 19.90]
}"""


def compiled(source, part):
    return Compiled(json.dumps({part: source}).encode(), [1000, 100_000, 500_000])


def render(source, part="text", *, check=True):
    template = compiled(source, part)
    if check:
        template.check()
    return template.render("", [""], exact_json.loads(DATA))[""]["html" if part == "html" else "message"]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("Hi{% if name %} {{ name }}{% endif %}\nYour code", "Hi Ana\nYour code"),
        ("Hi{% if blank %} x{% endif %}\nYour code", "Hi\nYour code"),
        ("a {# note #}\nb", "a \nb"),
        ("a\n  {% if name %}b{% endif %}\nc", "a\n  b\nc"),
        ("a\n{% for i in items %}{{ i }}\n{% endfor %}\nb", "a\n1\n2\nb"),
        ("a\n  {% if name %} \t\nb\n\t{% endif %}\n{# note #}\nc", "a\nb\nc"),
        ("a\n{% if name %} {% if name %}\nb\n{% endif %}{% endif %}\nc", "a\nb\nc"),
        ("{% if name\n and items %}\na\n{% endif %}\nb", "a\nb"),
        ("a {% raw %}{{ x }}{% endraw %}\nb", "a {{ x }}\nb"),
        ("a\n{% raw %}\n{% if %} {#\n{% endraw %}\nb", "a\n{% if %} {#\nb"),
        ("a {%- if name -%}\n  b\n{%- endif %}\nc", "ab\nc"),
        ("a\n{%- for i in items %}\n{{ i }}\n{%- endfor %}\nb", "a\n1\n2\nb"),
        ("a\n{% if name +%}\nb{% endif %}", "a\n\nb"),
        ("{{ '%}' }}{% if '%}' %}\nb{% endif %}", "%}\nb"),
    ],
)
def test_only_a_line_of_tags_loses_its_break(source, expected, newline):
    assert render(source.replace("\n", newline)) == expected.replace("\n", newline)


@pytest.mark.parametrize(
    "code",
    [
        "<style>@media(x){#a{color:red}}</style>",
        "<STYLE media=all>@media (x){#a .b,#c{top:0}#d{width:100%}}@supports(y){@media(z){#-e{top:0}}}</STYLE>",
        "<script>class A{#x=1}</script>",
    ],
)
@pytest.mark.parametrize("comment", ["", "{# note #}", "{#note#}", "{#{{ old }} {% if %}#}"])
def test_minified_code_is_rendered_whole(code, comment):
    assert render(f"{code}<p>{{{{ name }}}}{comment}!</p>", "html") == f"{code}<p>Ana!</p>"


def test_tags_and_comments_work_inside_css():
    source = "<style>{#p{top:0}#}{# x #}@media(x){#a{top:{{ 1 }}}}b{{% if name %}top:0{% endif %}}</style>x"
    assert render(source, "html") == "<style>@media(x){#a{top:1}}b{top:0}</style>x"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("three > 5", False),
        ("three == 3 and 3.0 == three and not three != 3", True),
        ("ten > three", True),
        ("1 < three <= 3 < ten", True),
        ("three == '3.0'", False),
        ("word == 3", False),
        ("'2027-01-02' > '2026-12-31'", True),
        ("flag == false", True),
        ("three in [1, 3] and 9 in ids and 8 not in ids", True),
        ("null in 'None'", False),
        ("null > 0", False),
        ("three is gt 5", False),
        ("three is odd and ten is divisibleby 5", True),
        ("null is startingwith 'N'", False),
        ("rows|selectattr('n', '>', 5)|join(attribute='k')", "bc"),
        ("rows|sort(attribute='n')|join(attribute='k')", "Acb"),
        ("[ids|max, ids|min, ids|sum]|join(' ')", "10 9 19"),
        ("three * 2 ~ '0' * 2", "600"),
        ("three|pluralize", "s"),
        ("[items.length, items.size, items.count, items.Length, items['length']]|join", "22222"),
        ("[nothing.length, nothing.count, name.length, user.tags.length, user.keys().length]|join", "00312"),
        ("(items|select('odd')).length ~ items[1:].size ~ long.split().length", "114"),
        ("[items.first, items.last, items.empty, nothing.isEmpty]|join(' ')", "1 2 False True"),
        ("box.length ~ user.size|default('-') ~ name.first|default('-') ~ nothing.x|default('-')", "7---"),
        ("[user]|selectattr('tags.length')|length", 1),
        ("'set' if namespace or range else 'unset'", "unset"),
        ("null ~ 'x' ~ none ~ user.nick ~ ('y' if blank)", "x"),
        ("null|string ~ null|replace('a', 'b') ~ null|striptags ~ 'ab'|replace('a', null)", "b"),
        ("'%s-'|format(null) ~ '{}-{a}'.format(null, a=null) ~ '%s-%s' % (null, 1)", "---1"),
        ("'-'.join(holes) ~ holes|map('string')|join('+')", "-a+a"),
        ("holes", "[null, 'a']"),
        ("user|string ~ [holes]|join ~ holes|upper", "{'nick': null, 'tags': ['a']}[null, 'a'][NULL, 'A']"),
        ("user.values()", "[null, ['a']]"),
        ("long|truncate(8)", "Hello..."),
        ("long|truncate(8, true, '…', 0)", "Hello b…"),
        ("[long]|map('truncate', 8)|first", "Hello..."),
        ("long|wordwrap(10)", "Hello big\nwide world"),
        ("blank|default('x', boolean=true) ~ absent|default(default_value='y')", "xy"),
        ("name|replace(new='E', old='A') ~ name|trim(chars='a')", "EnaAn"),
        ("items|sort(true)|join ~ items|batch(3, fill_with=0)|first|join", "21120"),
        ("{'a': 2, 'b': 1}|dictsort(false, 'value')|first|first", "b"),
        ("(rows|groupby('z', 'all'))[0].grouper", "all"),
        ("2048|filesizeformat(binary=true)", "2.0 KiB"),
        ("'%.2f' % 2.5 ~ ' ' ~ 7 % 4", "2.50 3"),
        ("three.zfill(3) ~ name.rjust(4, '.') ~ long.split(maxsplit=1)[0] ~ long|wordcount", "003.AnaHello4"),
        ("fine", "1.123456789012345678"),
        ("huge", "12345678901234567890123"),
        ("'$' ~ price|default(0) ~ ' ' ~ price|replace('.', ',')", "$1234.50 1234,50"),
        (
            "line.price ~ ' ' ~ line.weight ~ ' ' ~ prices[1] ~ ' ' ~ prices|join(' ')",
            "2.50 2.5 19.90 0.10 19.90",
        ),
        ("price|round(1) ~ ' ' ~ (price + 1) ~ ' ' ~ (price > 1234)", "1234.5 1235.5 True"),
    ],
)
def test_an_expression_gives_what_was_meant(expression, expected):
    assert render(f"{{{{ {expression} }}}}") == str(expected)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("{% if items.length %}a{% endif %}{% if nothing.count %}b{% elif three < 5 %}c{% endif %}", "ac"),
        (
            "{% for r in rows if r.n > 5 %}{{ r.k }}{{ loop.last }}{{ loop.length }}{% endfor %}",
            "bFalse2cTrue2",
        ),
        ("{% for p in prices %}{{ p }} {% endfor %}", "0.10 19.90"),
        ("{% set n = namespace(count=0) %}{% set n.count = n.count + items.size %}{{ n.count }}", "2"),
        (
            "{% set a, b = three > 5, null ~ 'x' %}{% with c = a, d = ten > 5 %}{{ c ~ b ~ d }}{% endwith %}",
            "FalsexTrue",
        ),
        (
            "{% macro m(a, b=three > 5) %}{{ caller(b) }}{% endmacro %}{% call(x) m(1) %}{{ x }}{% endcall %}",
            "False",
        ),
        ("{% filter truncate(8)|replace('H', 'J') %}{{ long }}{% endfilter %}", "Jello..."),
        ("{% set x | string | upper %}a{% endset %}{% do items.append(x) %}{{ items.last }}", "A"),
        ("{%\xa0if\xa0name\xa0%}{{\xa0name ~ '\xa0!'\xa0}}{% endif %}", "Ana\xa0!"),
        ("{% block a %}x{% endblock %}{{ self.a() }}", "xx"),
    ],
)
def test_statements_mean_the_same(source, expected):
    assert render(source) == expected


@pytest.mark.parametrize(
    "number", ["100.0", "2.0", "10.00", "19.90", "-0.50", "1.123456789012345678", "9" * 23]
)
@pytest.mark.parametrize(
    "source",
    [
        *(f"{{{{ {each} }}}}" for each in ("n", "n or 0", "0 or n", "n if n else 0", "twin if not n else n")),
        *(
            f"{{{{ n|{each} }}}}"
            for each in ("e", "safe", "trim", "upper", "string", "urlencode", "default(0)")
        ),
        *(f"{{{{ ns|{each} }}}}" for each in ("first", "max", "join", "sort|join", "map('e')|join")),
        "{{ absent|default(n) }}",
        "{{ '' ~ (row.cost or 0) }}",
        "{{ row.get('cost') }}",
        "{{ n | default(0) or 0 }}",
        "{{ ({'a': n}|urlencode)[2:] }}",
        "{{ (row|urlencode)[5:] }}",
        "{{ '{}'.format(n) }}",
        "{{ '{1:.0f}{a}'.format(0, 1, a=n)[1:] }}",
        "{{ '%s'|format(n) }}",
        "{{ '%s' % n }}",
        "{{ ('%d%%%s' % (1, n))[2:] }}",
        "{{ ''.join([n]) }}",
        "{{ [row]|map(attribute='cost')|join }}",
        "{{ [row]|join(attribute='cost') }}",
        "{{ (ns|string)[1:-1] }}",
        "{% for each in ns %}{{ each or 0 }}{% endfor %}",
        "{% for each in [row] %}{{ each.cost if each.cost }}{% endfor %}",
    ],
)
def test_a_number_is_printed_as_it_was_sent(source, number):
    twin = f'"twin": {number}{"0" if "." in number else ""}, ' if "for each in ns" not in source else ""
    data = exact_json.loads(f'{{{twin}"n": {number}, "ns": [{number}], "row": {{"cost": {number}}}}}')
    assert compiled(source, "text").render("", [""], data)[""]["message"] == number


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("(rate * 2) ~ ' ' ~ (rate + 0) ~ ' ' ~ rate|round ~ ' ' ~ [1, 2]|length", "4.0 2.0 2.0 2"),
        (
            "[2, rate]|join(' ') ~ ' ' ~ '%.1f %s'|format(rate, rate) ~ ' {:,}'.format(rate)",
            "2 2.00 2.0 2.00 2.0",
        ),
        ("prices.append(1) ~ prices|length", "3"),
        ("prices.pop() ~ ' ' ~ prices|length", "2.5 1"),
    ],
)
def test_a_computed_number_borrows_no_digits(expression, expected):
    data = exact_json.loads('{"rate": 2.00, "prices": [1.5, 2.5]}')
    assert compiled(f"{{{{ {expression} }}}}", "text").render("", [""], data)[""]["message"] == expected


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("prices[1]|round(2, 'floor')", "19.9"),
        ("'19.90'|round(method='floor', precision=2)", "19.9"),
        (
            "1.1|round(2, 'ceil') ~ ' ' ~ (0.1 + 0.2)|round(1, 'ceil') ~ ' ' ~ -1.11|round(1, 'floor')",
            "1.1 0.3 -1.2",
        ),
        (
            "2.675|round(2) ~ ' ' ~ 1.005|round(2) ~ ' ' ~ line.price|round ~ ' ' ~ -2.5|round",
            "2.68 1.01 3.0 -3.0",
        ),
        ("2.0|round ~ ' ' ~ 7|round(1) ~ ' ' ~ three|round ~ ' ' ~ 1201|round(-2, 'ceil')", "2.0 7 3 1300"),
        ("[1.15, 1.119]|map('round', 2, method='floor')|join(' ')", "1.15 1.11"),
        ("[2.0, 2]|map('round')|join(' ')", "2.0 2"),
        ("(prices[1] * 100)|int ~ ' ' ~ price|int ~ ' ' ~ three|int", "1990 1234 3"),
        (
            "fine|round(15) ~ ' ' ~ 1234567890123456.5|round(0, 'floor')",
            "1.123456789012346 1234567890123456.0",
        ),
    ],
)
def test_rounding_goes_by_the_decimal_digits(expression, expected):
    assert render(f"{{{{ {expression} }}}}") == expected


@given(st.integers(-(10**11), 10**11), st.sampled_from(["common", "floor", "ceil"]))
def test_whole_cents_are_not_changed_by_rounding(cents, method):
    assert float(render(f"{{{{ ({cents} / 100)|round(2, '{method}') }}}}")) == cents / 100


@pytest.mark.parametrize("expression", ["word|round", "null|round", "absent|round", "price|round(1, 'up')"])
def test_what_cannot_be_rounded_is_refused(expression):
    with pytest.raises(InvalidInputError, match=r"round|undefined|method must be"):
        render(f"{{{{ {expression} }}}}")


def test_escaping_survives_the_rewriting():
    source = "{{ '<a>\\nb'|e|replace('\\n', '<br>'|safe) }} {{ '<' ~ null }} {{ '<b>%s</b>'|safe|format('<' ~ name) }}"
    assert render(source, "html") == "&lt;a&gt;<br>b &lt; <b>&lt;Ana</b>"


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("word > 5", "`word > 5` compares a number with text that is not a number such as 1234.5"),
        ("blank > 5", "not a number"),
        ("grouped == 1000", "not a number"),
        ("null < 5", "compares null with a number"),
        ("items > 0", "`|length`"),
        ("nothing == 0", "`|length`"),
        ("user >= 1", "an object with a number"),
        ("absent == 1", "`absent` is undefined (the template's `text`, line 2)"),
        ("user.age > 1", "`user.age` is undefined"),
        ("'a' ~ absent", "`absent` is undefined"),
        ("absent|string", "`absent` is undefined"),
        ("'%s'|format(absent)", "`absent` is undefined"),
        ("absent.length", "undefined"),
        ("items.lenght", "an array has no `lenght`"),
        ("[word]|select('gt', 1)|list", "not a number"),
    ],
)
def test_a_condition_that_has_no_meaning_is_refused(expression, cause):
    with pytest.raises(InvalidInputError) as refusal:
        render(f"x\n{{% if {expression} %}}a{{% endif %}}")
    assert cause in str(refusal.value)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% if false %}{{ a|uper }}{% endif %}", "there is no filter `uper`; use `|upper`"),
        ("{% if false and a is null %}{% endif %}", "there is no test `null`; use `is none`"),
        ("{{ 1 if true else len(a) }}", "there is no function `len`; use `|length`"),
        ("{{ a.toUpperCase() }}", "there is no method `toUpperCase`"),
        ("{{ a|map('nope') }}", "no filter `nope`"),
        ("{{ a|selectattr('b', 'nope') }}", "no test `nope`"),
        ("{% filter nope %}{% endfilter %}", "no filter `nope`"),
        ("{% macro m(a=b|nope) %}{% endmacro %}", "no filter `nope`"),
        ("{{ a|_method('format') }}", "no filter `_method`"),
        ("{% if false %}{% include 'a' %}{% endif %}", "cannot include"),
        ("{{#if a}}b{{/if}}", "`{{#if a}}` is Handlebars or Mustache"),
        ("{{#each items}}\n{{this}}\n{{/each}}", "Handlebars"),
        ("{{^a}}b{{/a}}", "Mustache"),
        ("{{{ a }}}", "Handlebars"),
        ("{{> footer}}", "Handlebars"),
        ("{{! don't }}", "Handlebars"),
        ("{% unless a %}{% endunless %}", "Liquid"),
        ("{% assign a = 1 %}", "Liquid"),
        ("{% if a %}{% elsif b %}{% endif %}", "Liquid"),
        ("{{ a | date: '%Y' }}", "Liquid"),
        ("{% for a in b limit:2 %}{% endfor %}", "Liquid"),
        ("{{ range .Alerts }}{{ .Status }}{{ end }}", "Go template"),
        ("@media(x){#a{top:0}} text {# note #}", "would hide the text"),
        ("<script>if(a){{b:1}}</script>", "{% raw %}"),
        ("<style>a{%b}</style>", "{% raw %}"),
    ],
)
def test_what_can_never_render_is_refused_at_save(source, cause):
    with pytest.raises(InvalidInputError) as refusal:
        compiled(f"x\n{source}", "html").check()
    assert str(refusal.value).startswith("html: line 2: ")
    assert cause in str(refusal.value)


def test_what_an_earlier_release_saved_is_still_rendered():
    assert render("a{% if false %}{{ b|nope }}{{ c() }}{% endif %}{#x } y#}", check=False) == "a"


LEAVES = ["0", "2", "1.5", "1e+1", "a", "l.0", "l[-1]", "o.b", "o['b']"]
FORMS = [
    *(f"@ {sign} @" for sign in ("+", "-", "*", "//", "%", "<", ">=", "==", "!=", "and", "or", "and not")),
    *(
        "(@)",
        "-@",
        "not @",
        "@|abs",
        "(@ is odd)",
        "(2 is not gt @)",
        "(@ not in l)",
        "[@, 1,][0]",
        "(@,)|first",
    ),
    *("{'k': {'k': @ }}.k.k", "l[@:]|length", "(@)|default(1)", "@\n", "(1 ~ (@))|length", "@ if @ else @"),
]


@given(st.lists(st.sampled_from(FORMS), max_size=6), st.randoms())
def test_rewriting_keeps_the_meaning_of_expressions_on_numbers(forms, random):
    expression = "@"
    for form in forms:
        position = random.choice([n for n, each in enumerate(expression) if each == "@"])
        expression = expression[:position] + form + expression[position + 1 :]
    expression = re.sub("@", lambda _: random.choice(LEAVES), expression)
    source, data = f"={{{{ {expression} }}}}", {"a": 3, "l": [1, 2], "o": {"b": 4}}
    try:
        expected = Environment(undefined_behavior="strict").render_str(source, **data)
    except TemplateError:
        return
    assert compiled(source, "text").render("", [""], data)[""]["message"] == expected
