"""Uses the console over plain HTTP, as a browser without script would."""

import html
import re
from contextlib import AbstractContextManager

import httpx

from tests.support.system import API_KEY


def text_of(reply):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", reply.text)).split())


def addresses_in(reply, start):
    """Of links and forms."""
    found = map(html.unescape, re.findall(r'(?:href|action|src)="([^"]*)"', reply.text))
    return [address for address in found if address.startswith(start)]


class Visitor(AbstractContextManager):
    def __init__(self, gateway_url):
        self.http = httpx.Client(base_url=gateway_url, follow_redirects=True, timeout=30, verify=False)

    def __exit__(self, *_):
        self.http.close()

    def sign_in(self, key=API_KEY):
        assert self.post("/console/sign-in", key=key).url.path == "/console"
        return self

    def get(self, path, **query):
        return self.http.get(path, params=query or None)

    def read(self, path, **query):
        return text_of(self.get(path, **query).raise_for_status())

    def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', self.get("/console/sign-in").text)[1]

    def post(self, path, **form):
        return self.http.post(path, data={"csrf": self.csrf(), **form})
