import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.images import Image, parse_image

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "repository", "version"),
    [
        ("python", "python", "latest"),
        ("python:3.12-Slim", "python", "3.12-Slim"),
        ("localhost:5000/team/my__job", "localhost:5000/team/my__job", "latest"),
        ("[::1]:5000/job:v1", "[::1]:5000/job", "v1"),
        (f"Registry.example/job:v1@{DIGEST}", "Registry.example/job", DIGEST),
    ],
)
def test_a_reference_is_split(text, repository, version):
    assert parse_image(text) == Image(repository, version)


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Python",
        "a b",
        "a:",
        "a//b",
        "../a",
        "-rm",
        "https://a.example/b",
        "a@sha256:1",
        "é",
        "a\n",
        "a" * 513,
    ],
)
def test_anything_else_is_refused_on_one_line(text):
    with pytest.raises(InputError, match="image name") as caught:
        parse_image(text)
    assert str(caught.value).isprintable()


@given(st.text(max_size=12) | st.text("ab1./:-_@", max_size=8))
def test_any_text_gives_an_image_that_reads_back_or_a_named_error(text):
    try:
        image = parse_image(text)
    except InputError:
        return
    assert parse_image(str(image)) == image
