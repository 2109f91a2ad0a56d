"""A data URL gives the file that a browser would save, or an error."""

from http.server import BaseHTTPRequestHandler

import httpx
import pytest

from gpuyard import InputError
from gpuyard._files.url import file_at
from support.web import serving

PAGE, HTML = b"\n<!DOCTYPE html><title>Sign in</title>", {"Content-Type": "text/html; charset=utf-8"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        headers, body = self.server.routes[self.path]
        self.send_response(302 if "Location" in headers else 200)
        for name, value in ({"ETag": '"1"', "Content-Length": str(len(body))} | headers).items():
            self.send_header(name, value.encode().decode("latin-1"))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def get():
    with serving(Handler) as server, httpx.Client(trust_env=False) as http:

        def get(routes):
            server.routes = routes
            return file_at(http, server.url + next(iter(routes)))

        yield get


@pytest.mark.parametrize(
    ("header", "name"),
    [
        ('attachment; filename="reviews; v2.csv"', "reviews; v2.csv"),
        ("attachment; filename=a.csv; filename*=UTF-8''%C3%A9%20b.csv", "é b.csv"),
        ("inline; FILENAME*=utf-8''100%25.csv; filename=a.csv", "100%.csv"),
        ('attachment; filename="é.csv"', "é.csv"),
        ('attachment; filename="=?UTF-8?B?w6kuY3N2?="', "é.csv"),
        ("filename=a%20b.csv", "a b.csv"),
        ('attachment; filename="../../etc/passwd"', "passwd"),
        ("attachment; filename*=UTF-8''a%0A%1B.csv", "a__.csv"),
        ("attachment; filename*=nothing''a.csv", "a.csv"),
        ('attachment; filename=".."', "download"),
        (f"attachment; filename={'a' * 300}", "download"),
        ("attachment", "download"),
    ],
    ids=lambda text: text[:40],
)
def test_the_header_names_the_file(get, header, name, caplog):
    assert get({"/files/41/download": ({"Content-Disposition": header}, b"1,2")}).name == (
        None if name == "download" else name
    )
    assert (repr(name) in caplog.text) == (name != "download")


def test_with_no_header_the_last_url_names_it_and_another_name_is_another_input(get):
    one, other = (
        get({"/latest?key=1": ({"Location": path}, b""), path: ({}, b"1,2")})
        for path in ("/v2/a%20b.csv?x=y.z", "/v2/c.csv")
    )
    assert (one.name, other.name, one.url.endswith("/latest?key=1")) == ("a b.csv", "c.csv", True)
    assert one.digest != other.digest
    assert get({"/": ({}, b"1")}).name is None


@pytest.mark.parametrize(
    ("routes", "words"),
    [
        ({"/blob/main/a.csv": (HTML, PAGE)}, "a web page"),
        ({"/a.html": ({"Location": "/login.html"}, b""), "/login.html": (HTML, PAGE)}, "a web page"),
        ({"/raw/a.bin": ({}, b"version https://git-lfs.github.com/spec/v1\n")}, "LFS pointer"),
    ],
)
def test_a_page_or_a_pointer_in_place_of_the_file_is_refused(get, routes, words):
    with pytest.raises(InputError, match=words):
        get(routes)


def test_a_page_that_was_asked_for_and_a_file_with_the_wrong_type_are_taken(get):
    assert get({"/book.html": (HTML, PAGE)}).url.endswith("/book.html")
    assert get({"/get.php": (HTML, b"a,b\n")}).size == 4
