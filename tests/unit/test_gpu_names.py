import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuyard_protocol.errors import InputError
from gpuyard_protocol.model.gpus import (
    KNOWN_GPUS,
    format_gpu,
    gpu_id,
    gpu_name,
    gpu_names,
    name_of_device,
    parse_gpu,
)


@pytest.mark.parametrize(
    ("text", "classes"),
    [
        ("H100", ["h100-80gb:1", "h100-94gb:1"]),
        ("a100_40GB : 8", ["a100-40gb:8"]),
        ("RTX 4090:2", ["rtx4090:2"]),
        ("4090", ["rtx4090:1"]),
        ("T4 16GB", ["t4:1"]),
        ("GTX 1080 Ti", ["gtx1080-ti:1"]),
        ("#7", ["#7:1"]),
    ],
)
def test_spellings_meet_in_one_name(text, classes):
    assert [format_gpu(found) for found in parse_gpu(text)] == classes


@pytest.mark.parametrize(
    ("product", "gigabytes", "name"),
    [
        ("NVIDIA H100 80GB HBM3", 79, "h100-80gb"),
        ("NVIDIA H100 NVL", 93, "h100-94gb"),
        ("Tesla V100-SXM2-32GB", 32, "v100-32gb"),
        ("NVIDIA GeForce RTX 3080", 12, "rtx3080-12gb"),
        ("NVIDIA RTX 6000 Ada Generation", 48, "rtx6000-ada"),
    ],
)
def test_a_drivers_name_is_the_one_that_clients_ask_for(product, gigabytes, name):
    assert name_of_device(product, gigabytes * 2**30) == name


@pytest.mark.parametrize(
    "text", ["", "nvidia", "h100:0", "h100:", "h100:two", "h100:1:1", "x" * 33, f"#{2**256}"]
)
def test_nonsense_is_refused(text):
    with pytest.raises(InputError, match="GPU"):
        parse_gpu(text)


def test_a_known_name_means_only_itself():
    assert [gpu_names(name) for name in KNOWN_GPUS] == [[name] for name in KNOWN_GPUS]


@given(st.integers(0, 2**256 - 1))
def test_any_id_on_chain_has_a_printable_name_that_leads_back(number):
    assert gpu_name(number).isprintable()
    assert gpu_id(gpu_name(number)) == number


@given(st.text(max_size=12) | st.text("rtxha1049 -:#", max_size=12))
def test_any_text_gives_classes_or_a_named_error(text):
    try:
        classes = parse_gpu(text)
    except InputError:
        return
    assert classes
    assert all(0 <= found.gpu_id < 2**256 and found.size > 0 for found in classes)
