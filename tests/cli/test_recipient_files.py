"""Files of recipients are read and written in this process, with no server."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shared.channels.email.channel import Email, EmailSettings
from shared.channels.sms import Sms, SmsSettings
from shared.features.imports.matching import Matcher
from shared.features.imports.service import Importer
from shared.features.recipients.changes import changed
from shared.model.errors import InvalidInputError
from shared.model.spreadsheet import csv_header
from shared.providers.registry import build_channels
from tidings.client.items import UnreadableError
from tidings.recipients import export
from tidings.recipients.columns import Naming
from tidings.recipients.rows import read_rows

CHANNELS = {
    **build_channels(lambda kind: kind.model_construct()),
    "email": Email(EmailSettings.model_construct()),
    "sms": Sms(SmsSettings.model_construct()),
}


def change_of(fields):
    [change] = Importer(None, CHANNELS, "default").read([fields])
    return change


def read(content, *chosen, encoding=None):
    source = io.BufferedReader(io.BytesIO(content.encode() if isinstance(content, str) else content))
    return list(read_rows(source, Naming(CHANNELS, chosen), encoding))


def values(content, *chosen, **options):
    return [item.fault or item.value for item in read(content, *chosen, **options)]


def person(email=None, sms=None, **fields):
    given = {"email": email, "sms": sms}
    return {"contacts": [{"type": name, "value": value} for name, value in given.items() if value], **fields}


@settings(max_examples=50)
@given(
    notes=st.lists(st.text('aя😀,;\t|"\n ', max_size=6), min_size=1, max_size=3),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    heading=st.sampled_from(["email", "E-Mail", " Email Address "]),
    above=st.lists(
        st.sampled_from(
            [[], ["Contacts"], ["Phone", "555 0100"], ["Email", "", ""], ["Mail", "boss@example.com"]]
        ),
        max_size=2,
    ),
    is_declared=st.booleans(),
)
def test_every_way_to_save_a_table_reads_alike(
    notes, separator, newline, encoding, quoting, heading, above, is_declared
):
    text = io.StringIO(newline=newline)
    text.write(f"sep={separator}\n" * is_declared)
    writer = csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting)
    writer.writerows([*above, ["Note", heading, ""]])
    for note in notes:
        writer.writerows([[note, "ana@example.com", ""], ["", "", ""], []])
    expected = [
        person("ana@example.com") | ({"data": {"Note": n.strip()}} if n.strip() else {}) for n in notes
    ]
    assert values(text.getvalue().encode(encoding)) == expected


def test_a_bad_row_is_named_by_its_line_and_the_rest_go_on():
    lines = [
        "id,email",
        'a,"two',
        'lines"',
        "b,x,y",
        'c,"open',
        "d,",
        "1.23E+11,",
        "e,\udce9",
        "Total: 5",
        "f,",
    ]
    items = read("\n".join(lines).encode(errors="surrogateescape"))
    assert [(each.position.number, each.value["id"]) for each in items if not each.fault] == [
        (2, "a"),
        (6, "d"),
        (10, "f"),
    ]
    faults = {each.position.number: each.fault for each in items if each.fault}
    causes = {4: "more cells", 5: "not closed", 7: "not the real value", 8: "--encoding", 9: "one cell"}
    assert faults.keys() == causes.keys()
    assert all(causes[line] in fault for line, fault in faults.items())


@pytest.mark.parametrize(
    ("content", "chosen", "expected"),
    [
        ("Phone\n+1 415", [], person(sms="+1 415")),
        ("Phone,Mobile\n1,2", [], person(sms="2", data={"Phone": "1"})),
        ('ID,Full name,Time zone\n="007",,UTC', [], {"id": "007", "timeZone": "UTC"}),
        ("Email,Work\na@b.c,d@e.f", ["work=email"], person("d@e.f", data={"Email": "a@b.c"})),
        ("No.,Secret\n7,x", ["No.=id", "Secret=skip"], {"id": "7"}),
        ('{"E-Mail": "a@b.c", "seats": 3, "name": null}', [], person("a@b.c", name=None, data={"seats": 3})),
        (
            '{"id": "1", "topics": 2, "preferences": 3}',
            ["topics=data", "preferences=skip"],
            {"id": "1", "data": {"topics": 2}},
        ),
        ("Export of users,ID,4711\nid,Plan\n1,pro", [], {"id": "1", "data": {"Plan": "pro"}}),
        ("Export of users,ID,A7\nid,Name\n1,Ana", [], {"id": "1", "name": "Ana"}),
        ("id,First,Then\nu1,email,sms", [], {"id": "u1", "data": {"First": "email", "Then": "sms"}}),
    ],
)
def test_columns(content, chosen, expected):
    assert values(content, *chosen) == [expected]


@pytest.mark.parametrize("placeholder", ["-", "--", "None", "undefined", "nil", "NA", "(null)", "#N/A"])
def test_a_placeholder_is_no_id(placeholder):
    refused, kept = values(f"id,name\n{placeholder},Ana\n{placeholder}1,Bo")
    assert ("not the real value" in refused, kept["id"]) == (True, f"{placeholder}1")


def test_the_keys_of_json_are_shown_once_and_checked():
    content, shown = '{"id": "1"}\n{"id": "2", "Work": "a@b.c"}\n{"id": "3", "preferences": {}}', []
    source = io.BufferedReader(io.BytesIO(content.encode()))
    first, second, third = read_rows(source, Naming(CHANNELS, ["Work=email"]), None, shown.append)
    assert shown == [[("id", "id")], [("Work", "email")]]
    assert (first.value, second.value) == ({"id": "1"}, person("a@b.c", id="2"))
    assert "no import changes preferences" in third.fault
    with pytest.raises(UnreadableError, match="`wrok`, which is no key up to line 3"):
        read(content, "Wrok=email")


def test_another_encoding_can_be_named():
    assert values("id,name\n1,José".encode("cp1252"), encoding="cp1252") == [{"id": "1", "name": "José"}]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("ana@example.com,Ana", "no header"),
        ("Title\nid,User ID\n1,2", "line 2: `id` and `User ID` could both be id; choose with --column"),
        ("id,Plan,Plan\n1,2,3", "rename one"),
        ("id,Telegram\n1,\n2,34", "line 3: the telegram channel is not configured"),
        ('# People\n{"id": "1"}', "line 1: the file is not JSON"),
        ("id,Topics\n1,news", "only --topic adds people to topics"),
        (" \n", "is empty"),
        (b"PK\x03\x04", "save a workbook as CSV"),
    ],
)
def test_an_unclear_file_says_why(content, cause):
    with pytest.raises(UnreadableError, match=cause):
        read(content)


_text = st.text("a1.=+'\",;\\é ", max_size=5)
_contacts = [
    {"type": "email", "value": '"Ana \\"A\\", B" <ana@example.com>'},
    {"type": "email", "value": "other@example.com"},
    {"type": "sms", "value": "+14155552671"},
    {"type": "sms", "value": "+351912345678"},
]


@settings(max_examples=50)
@given(
    st.fixed_dictionaries(
        {
            "id": _text.filter(lambda text: text.strip(". "))
            | st.sampled_from(["NULL", "1E+5", "None", "-"]),
            "name": _text,
            "quietHours": st.sampled_from([None, "22:00-08:00"]),
            "contacts": st.lists(st.sampled_from(_contacts)),
            "data": st.dictionaries(_text, _text | st.integers() | st.lists(st.none())),
        }
    )
)
def test_an_export_imports_again_unchanged(fields):
    stored = changed(None, change_of(fields))
    for content in (export.as_lines([stored]), csv_header(export.COLUMNS) + export.as_csv([stored])):
        [row] = values(content)
        assert changed(stored, change_of(row)) == stored
        assert export.as_lines([changed(None, change_of(row))]) == export.as_lines([stored])
    [cells] = csv.reader(io.StringIO(export.as_csv([stored]).decode()))
    assert not any(cell.startswith(("=", "+")) or cell.isdecimal() for cell in cells)


def test_rows_without_an_id_are_matched_by_address():
    matcher, phone = Matcher({}), "+14155552671"

    def id_of(*addresses):
        matcher.identify(change := change_of(person(*addresses)))
        return change.id

    ana = id_of(None, phone)
    assert id_of("ana@example.com", phone) == id_of("ANA@example.com") == id_of(None, phone) == ana
    assert id_of("bo@example.com", phone) != ana
    with pytest.raises(InvalidInputError, match="give it an id"):
        id_of(None, phone)
    with pytest.raises(InvalidInputError, match="neither an id nor an address"):
        id_of()
