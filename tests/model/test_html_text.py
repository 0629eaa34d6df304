"""Text made from HTML: the words that a reader would see, apart, with links as a browser reads them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from selectolax.lexbor import LexborHTMLParser

from shared.model.errors import InvalidInputError
from shared.model.html.nesting import cheap_to_parse, well_nested
from shared.model.html.text import text_of_html
from shared.model.notification import MAX_MESSAGE_LENGTH

MANY_ATTRIBUTES = " ".join(f'{"a" * n}=""' for n in range(1, 100))


def text(html):
    """Long or badly nested HTML is rewritten first, which must not change the result."""
    result = text_of_html(html)
    assert text_of_html(well_nested(html)) == result
    return result


@pytest.mark.parametrize(
    "tag",
    [
        "address",
        "article",
        "aside",
        "center",
        "dd",
        "div",
        "dt",
        "figcaption",
        "footer",
        "form",
        "header",
        "main",
        "nav",
        "section",
        "summary",
    ],
)
def test_blocks_stand_apart(tag):
    assert text(f"Zero<{tag}>One</{tag}><{tag}>Two</{tag}>Three") == "Zero\nOne\nTwo\nThree"


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("<h1>One</h1><p>Two\n  <b>th</b>ree<p>Four<hr>Five", "One\n\nTwo three\n\nFour\n\nFive"),
        ("a<br>b<br><br><br>c<div>d<br></div><div>e</div><div><br></div>f", "a\nb\n\nc\nd\ne\n\nf"),
        ("<table><tr><th>a<td>b<tr><td>c<td><table><td>d</table></table>", "a b\nc\nd"),
        ('<span style="display:block">a</span><i style="display:inline-block">b</i><i>c</i>', "a\nb c"),
        ('<div style="display:flex"><b>a</b><b>b</b></div><button>c</button><button>d</button>', "a b\nc d"),
        ("<p>a</p><pre>if b:\n    c\n\nd</pre>", "a\n\nif b:\n    c\n\nd"),
        ('<div style="white-space:pre-line">a   b\nc</div>', "a b\nc"),
        ("<title>T</title><script>a<b</script><!-- c --><template>d</template>1 < 2 &amp; 3", "1 < 2 & 3"),
        ("<!--[if mso]><p>Outlook</p><![endif]--><!--[if !mso]><!--><p>Rest</p><!--<![endif]-->", "Rest"),
        ('<?xml version="1.0" encoding="utf-8"?><meta charset="koi8-r"><p>Да', "Да"),
        ('a<img alt="Logo > all">b<img src="pixel.gif">', "a Logo > all b"),
        (
            "&zwnj;&nbsp;&#847; &shy;&#8199;&#65279;&zwnj;&#847;&zwnj; &lrm; <p>Pass&shy;word 55&zwnj;5",
            "Password 555",
        ),
        ("می\u200cخواهم 👩\u200d💻 ❤️\u200d🔥 שלום!\u200f", "می\u200cخواهم 👩\u200d💻 ❤️\u200d🔥 שלום!\u200f"),
        ("<ul><li>a<ol><li><p>b</p><li>c</ol><li><li>d</ul>e", "* a\n\n  1. b\n\n  2. c\n* d\ne"),
        (
            '<ol start=" 3rd"><li>a<li hidden>x<li value="²">b<li value="-1">c<li>d</ol>',
            "3. a\n4. b\n-1. c\n0. d",
        ),
        (f'<ol start="{"9" * 5000}"><li>a</ol><ol reversed><li>b<li>c</ol>', "1. a\n2. b\n1. c"),
        ('<ol type="a" start="26"><li>a<li>b</ol><ol type="I" start="1994"><li>c', "z. a\naa. b\nMCMXCIV. c"),
        ('<ul style="list-style:none"><li>a<li>b</ul>', "a\nb"),
        ("$19<sup>99</sup> 10<sup>2</sup> 10<sup>-3</sup> Free<sup>1</sup>", "$19 99 10 2 10 -3 Free 1"),
        ("1<sup>st</sup> m<sup>2</sup> H<sub>2</sub>O <sup>$</sup>9<sup>.99</sup>", "1st m2 H2O $9.99"),
        ("<del>$20</del><ins>$15</ins> <s>$9</s>$8 colo<ins>u</ins>r", "$20 $15 $9 $8 colour"),
        ('<b style="text-decoration:line-through">$20</b>$15', "$20 $15"),
        ('<b style="margin-right:8px">a</b><b>b</b><b style="padding:0 .5em">c</b>d', "a b c d"),
        ('<style>i{padding:0 0 0 4px}</style>a<b><i>b</i></b>c<i style="padding-left:0">d</i>', "a bcd"),
        ('a<b style="padding:8px 0;margin:0 auto">b</b><b style="padding:4px">c</b>.', "ab c."),
        ('<title/><p>a</p><script src="x"/><p>b</p>', "a\n\nb"),
        ("<STYLE /><iframe src=x />a<textarea/> b<template/> c<script/>hidden</script>", "a b c"),
    ],
)
def test_layout(html, expected):
    assert text(html) == expected


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        (
            '<a href="https://a.test/?a=1&timestamp=5&copy=2&amp;b">Go</a>.',
            "Go (https://a.test/?a=1&timestamp=5&copy=2&b).",
        ),
        ('<a href=" https://a.test/my\n/file name ">Go</a>', "Go (https://a.test/my/file%20name)"),
        (
            '<a href="https://a.test/">https://a.test</a> <a href="mailto:a@b.test">a@b.test</a>',
            "https://a.test a@b.test",
        ),
        ('<a href="#top">Top</a> <a href="JavaScript:x()">Run</a> <a name="a">Here</a>', "Top Run Here"),
        ('<base href="https://a.test/b/"><a href="../c">Go</a>', "Go (https://a.test/c)"),
        ('请<a href="https://a.test">点击</a>确认', "请点击 (https://a.test) 确认"),
        ('<base href="http://["><a href="c">Go</a>', "Go (c)"),
        ('<a href="https://a.test"><div>Go</div></a>on', "Go (https://a.test)\non"),
        ('<a href="https://a.test"><img src="b"></a>on', "https://a.test on"),
        ('<a href="https://a.test"><b hidden>Go</b></a>on', "on"),
    ],
)
def test_links(html, expected):
    assert text(html) == expected


@pytest.mark.parametrize(
    "css",
    [
        "DISPLAY : None !important; display: block",
        "max-height:0",
        "max-height:0px;overflow:hidden;mso-hide:all",
        "height:0;overflow:hidden",
        "max-width:0;overflow:hidden",
        "position:absolute;width:1px;height:1px;overflow:hidden",
        "position:absolute;left:-9999px",
        "opacity:0.0",
        "visibility:hidden",
        "font-size:0",
        "font-size:1px;color:#fff",
        "font:0/0 a",
        "color:transparent",
        "color:#ffffff00",
        "color:#FFF0",
        "color:rgb(0 0 0 / 0)",
        "color:hsla(0, 0%, 0%, 0.0)",
        "position:absolute;clip:rect(0,0,0,0)",
        "position:absolute;clip:rect(1px 1px 1px 1px)",
        "clip-path:inset(50%)",
        "background:url(data:a;b);/* c; */display:none",
    ],
)
def test_a_hidden_preheader_is_left_out(css):
    preheader = 'Preview <b style="font-size:2em">text</b></div>Hello'
    assert text(f'<div style="{css}">{preheader}') == "Hello"
    assert text(f'<style>.pre {{ {css} }}</style><div class="a pre">{preheader}') == "Hello"


@pytest.mark.parametrize(
    "html",
    [
        '<div style="font-size:0"> <div style="font-size:14px">Hello</div> </div>',
        '<style>p{font:bold 14px/0 a}</style><div style="font-size:0"><p>Hello</p></div>',
        '<div style="font-size:0"><img alt="Hello"></div>',
        '<div style="font-size:0"><table><td>Hello</table></div>',
        '<div style="visibility:hidden">No<b style="visibility:visible">Hello</b></div>',
        '<p style="font-size:0.9em;opacity:0.5;line-height:0;min-height:0;height:0;mso-hide:all">Hello',
        "<p style=\"background-color:transparent;background:url('a;display:none')\">Hello",
        '<p style="color:transparent;-webkit-background-clip:text">Hello',
        '<p style="max-height:0;position:relative">Hello',
        '<p style="opacity:0;animation:appear 1s forwards">Hello',
        "<style>body{opacity:0;animation-name:f}</style><p>Hello",
        '<p style="visibility:hidden;-webkit-animation:appear 1s forwards">Hello',
        '<span style="max-height:0">Hello</span>',
        '<div style="display:inline;width:0;overflow:hidden">Hello</div>',
        '<p style="color:rgb(0,0,0);clip:rect(0,0,0,0)">Hel<b style="color:#ffff00">lo',
        '<style>.tab{display:none} input:checked + .tab{display:block}</style><input checked><p class="tab">Hello',
        '<style>@media(min-width:600px){p{display:block!important}}</style><p style="display:none">Hello',
        "<style>b{display:none} .c b{display:inline} a.x{display:none}</style><a class=x>No</a><p class=c><b>Hello",
        "<style>p{display:block}</style><p hidden>Hello",
        '<table><td style="max-width:0;overflow:hidden">Hello</table>',
        '<p style="display:none;display:block" aria-hidden="true">Hello',
    ],
)
def test_what_only_seems_hidden_is_kept(html):
    assert text(html) == "Hello"


@pytest.mark.parametrize(
    ("css", "expected"),
    [
        ("#x, .other {display:none}", "two"),
        ("<!-- @import 'a'; div > P.b {display:none} -->", "one"),
        ("body .a.b {display:none} body > .b {display:none}", "one two"),
        ("*[class=b] {display:none}", "one"),
        ("p {display:none} .a {display:block}", "one"),
        ("#x {display:none} .a {display:block}", "two"),
        (".a {display:none !important} #x {display:block}", "two"),
        (".a::before, .b:hover, u + .a {display:none}", "one two"),
        ('/* .a {display:none} */ i {content:"}"} .b {display:none}', "one"),
        ("@media (max-width:600px) {.a {display:none} .c {top:0}} .b {display:none}", "one"),
        ("@media print {.a {display:none}} @media screen {.b {display:none}}", "one"),
        (".a {display:none} @media screen and (max-width:600px) {.a {display:block !important}}", "two"),
        ("p {display:none} .a:first-child {display:block}", "one"),
        ("p {display:none} .a ~ :not(.a, .c) {display:block}", "two"),
        ("p, .a {display:none} .a:lang(en), .b::after {display:block}", "one"),
        ("[id*=x] {display:none}", "two"),
        (".one-of-type, :is(i, .b), [title='x .a'] {display:none}", "one"),
        (".a {display:none} @media(min-width:600px) {.a {display:block}}", "one two"),
        ("@media screen and (min-width:0) {.a {display:none}}", "two"),
        ("@media print, (width >= 40em) and (max-width:2000px) {.a {display:none}}", "two"),
        ("@media not all and (min-width:640px) {.a {display:none}}", "one two"),
        (".a {display:none} @media (prefers-color-scheme:dark) {p {display:block !important}}", "two"),
        (
            ".a {display:none} @supports (a:b) {@media screen {.a {display:block} .b {display:none}}}",
            "one two",
        ),
        (".a {display:none} @media (hover:hover) {.a {display:block} .b {opacity:0}}", "one two"),
        ('@import url("https://a.test/?wght@400;700"); .a {display:none}', "two"),
        ('</style><style media="(max-width:600px)">.a {display:none}', "one two"),
    ],
)
def test_style_sheets(css, expected):
    html = f'<style>{css}</style><div><p class="a" id="x">one</p><p class="b">two</p></div>'
    assert text(html).split() == expected.split()


@pytest.mark.parametrize("html", ["<p>&nbsp;&zwnj;</p>", "<p hidden>a</p>", "<frameset>", "<!--", "<a b='"])
def test_html_with_no_words_is_refused(html):
    with pytest.raises(InvalidInputError, match="holds no text"):
        text_of_html(html)


def test_the_limit_cuts_no_link():
    words = "x" * (MAX_MESSAGE_LENGTH - 10)
    assert text_of_html(f'<a href="https://a.test/long">{words}</a>') == words
    assert text_of_html(f"a {words}{words}") == f"a {words}{words}"[:MAX_MESSAGE_LENGTH]


@pytest.mark.parametrize(
    "middle",
    [
        "<div>" * 5000,
        "<div><table></div></table>" * 2000,
        "<form><table><td><form></form></td></table></form>" * 1000,
        "<p>" + "".join(f"<b a={n}>" for n in range(100)) + "<p> " * 500,
        f"<p><i a='{'x' * 20_000}'>" + "<p> " * 500,
        "<p " + " ".join(f"a{n}" for n in range(20_000)) + ">",
        "".join(f"<body a{n}>" for n in range(5000)),
        "<div><!--</div>--><b title='</div>'></b><style></div></style>" * 1000,
        "<span><p></span><div></div>" * 1000,
        "<svg><style>" + "<div>" * 1000 + "</style></svg>",
        f"<p><i a='{'x' * 20_000}'>" + "<p> </p>" * 500 + "</i>",
        "<div><b></b></i>" * 2000,
    ],
    ids=[
        "depth",
        "ignored ends",
        "forms",
        "copies",
        "large copies",
        "attributes",
        "bodies",
        "false ends",
        "spans",
        "svg",
        "copies into closed elements",
        "depth among closed elements",
    ],
)
def test_the_parser_gets_nothing_that_is_quadratic(middle):
    html = f"<div hidden><span>Preview</div><p>First</p>{middle}<p>Last"
    assert text_of_html(html) == "First\n\nLast"
    document = LexborHTMLParser(cheap_to_parse(html))
    node, depth = document.css("p")[-1], 0
    while node := node.parent:
        depth += 1
    assert depth < 300
    assert len(document.html) < 10 * len(html)
    assert max(len(element.attributes) for element in document.css("*")) <= 32


def test_many_rules_and_selectors_that_backtrack():
    rules = "".join(f".c{n}{{display:none}}" for n in range(5000)) + "nav " + "div " * 40 + "{display:none}"
    assert text_of_html(f'<style>{rules}</style><p class="c4999">Preview</p>{"<div>" * 100}Hello') == "Hello"


def test_a_selector_that_is_too_costly_to_match_hides_nothing_and_may_show():
    costly = "div " * 40 + "p"
    html = f"<style>p{{display:none}} {costly}{{display:block}} {costly}{{opacity:0}}</style>{'<div>' * 50}<p>Hello"
    assert text_of_html(html) == "Hello"


def test_emails_that_share_a_style_sheet_are_matched_each_on_its_own():
    sheet = "<style>.a p {display:none} .b {white-space:pre}</style>"
    assert text(f'{sheet}<div class="a"><p>one</p></div><p>two  three</p>') == "two three"
    assert text(f'{sheet}<div><p>one</p></div><p class="b">two  three</p>') == "one\n\ntwo  three"


def test_emails_that_share_inline_styles_hide_each_their_own_elements():
    hidden, shown = 'style="display:none"', 'style="color:red"'
    assert text(f"<p {hidden}>one</p><p {shown}>two</p>") == "two"
    assert text(f"<p {shown}>one</p><p {hidden}>two</p>") == "one"


def test_past_the_limit_on_applying_rules_text_is_kept():
    rules = "p{display:none}" * 1000 + "p{display:block}"
    assert text_of_html(f"<style>{rules}</style>{'<p>a' * 1000}").split() == ["a"] * 1000


def test_every_row_of_a_long_table_has_its_hidden_text_left_out():
    rows = "".join(
        f'<tr><td style="width:{n}px">{n}<span class="note">No</span></td></tr>' for n in range(5000)
    )
    html = f"<style>span{{color:#333;padding:0}} td .note{{display:none}}</style><table>{rows}</table>"
    assert text_of_html(html).split() == [str(n) for n in range(5000)]


def test_long_well_nested_html_is_parsed_as_it_is():
    html = "<table>" + '<tr><td><a href="x"><img src="y"></a><br></td><td>1</td></tr>' * 3000 + "</table>"
    assert cheap_to_parse(html) is html


@pytest.mark.parametrize(
    "start",
    [
        "<div>" * 150,
        "<p>" + "".join(f"<b a={n}>" for n in range(50)) + "<p> " * 50,
        f"<p {MANY_ATTRIBUTES}>",
        f"</p {MANY_ATTRIBUTES}>",
        f"<p title='>' {MANY_ATTRIBUTES}>",
        f"<style></STYLE><p {MANY_ATTRIBUTES}></style>",
        f"<table><tr><td><b {MANY_ATTRIBUTES}>a</b></td></tr></table>",
        "<TITLE/>",
    ],
    ids=["depth", "copies", "attributes", "end tag", "false end", "after a style", "in a row", "upper case"],
)
def test_html_with_few_tags_is_rewritten_if_it_may_be_costly(start):
    html = f"{start}Hello"
    assert cheap_to_parse(html) == well_nested(html) != html


PIECES = [
    "<",
    ">",
    "</",
    "<!--",
    "-->",
    '"',
    "'",
    "=",
    "/",
    "{",
    "}",
    ";",
    ":",
    "@media",
    "&#0;",
    "&#xD800;",
    "\n",
    "\u200c",
    "x",
    "<p>",
    "</p>",
    "<a",
    "href=",
    "</a>",
    "<ol",
    "<li",
    "value=",
    "start=",
    "type=i",
    "reversed",
    "²",
    "-1",
    "<b>",
    "</b>",
    "<table>",
    "<td>",
    "<svg>",
    "<style>",
    "</style>",
    "style=",
    "font:",
    "opacity:",
    ".",
    "1e999",
    "<pre>",
    "<base",
    "<select>",
    "<frameset>",
    "<template>",
    "<br>",
    "</br>",
    "<body",
    "<plaintext>",
    "[",
    "]",
    "\\",
]


@given(st.lists(st.sampled_from([*PIECES, " "]), max_size=40).map("".join))
def test_any_html_gives_text_that_can_be_stored(html):
    for form in (f"Hello {html}", well_nested(f"Hello {html}")):
        result = text_of_html(form)
        assert "Hello" in result and b"\0" not in result.encode()
