import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard_protocol.model.labels import image_name, normalise
from gpuyard_stats.rows import spec_names


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("PyTorch", "pytorch"),
        ("  Text -  Generation\n", "text-generation"),
        ("\uff2a\uff21\uff38", "jax"),
        ("vllm_0.23.0", "vllm_0.23.0"),
        ("C++", "c++"),
        ("<img onerror=x>", "img-onerror-x"),
        ("x" * 128, "x" * 64),
        ("\U0001f525 !", None),
        (None, None),
    ],
)
def test_a_name_is_normalised(text, name):
    assert normalise(text) == name


@given(st.text())
def test_any_text_gives_a_plain_stable_word_or_none(text):
    name = normalise(text)
    assert name is None or re.fullmatch(r"[a-z0-9][a-z0-9._+-]{0,63}", name)
    assert normalise(name) == name


@pytest.mark.parametrize(
    ("reference", "name"),
    [
        ("pytorch/pytorch:2.4", "pytorch"),
        ("localhost:5000/team/jax", "jax"),
        ("vllm@sha256:" + "a" * 64, "vllm"),
        ("not an image/", "unknown"),
    ],
)
def test_an_image_is_named_by_its_last_path_part(reference, name):
    assert image_name(reference) == name


def test_a_spec_names_the_framework_and_the_task_type():
    assert spec_names(b'{"framework":"JAX","task_type":"Fine Tuning"}') == ("fine-tuning", "jax", None)


@pytest.mark.parametrize(
    "spec",
    [
        b"",
        b"\xff\0",
        b"[" * 9000,
        b'{"version":3,"framework":"jax"}',
        b'{"framework":"\\ud800"}',
        b'{"\\ud800":1}',
    ],
    ids=["empty", "binary", "deep", "newer", "surrogate", "surrogate key"],
)
def test_an_unreadable_spec_names_nothing(spec):
    assert spec_names(spec) == ("unknown", None, None)
