"""The programs in the demo images, run without a container."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuyard_devnet.demo_images import train_digits, write_digits


def run(program, *folders):
    # -I -S: only the standard library, as in the image.
    argv = [sys.executable, "-I", "-S", program.__file__, *folders]
    return subprocess.run(argv, capture_output=True, text=True, env={**os.environ, "GPUYARD_GPU_COUNT": "2"})


def lines(path):
    return path.read_text().splitlines()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    run(write_digits, folder).check_returncode()
    return folder


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    return tmp_path_factory.mktemp("output")


@pytest.fixture(scope="module")
def log(data, output):
    result = run(train_digits, data, output)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_the_split_puts_each_digit_on_one_side_only(data):
    source = gzip.decompress(Path(write_digits.__file__).with_name("digits.csv.gz").read_bytes())
    train, test = lines(data / "train.csv"), lines(data / "test.csv")
    assert (len(train), len(test)) == (1438, 359)
    assert sorted(train + test) == sorted(source.decode().splitlines())
    assert not set(train) & set(test)


def test_the_split_repeats_and_carries_its_credit(data, tmp_path):
    assert "Wrote 359 rows" in run(write_digits, tmp_path).stdout
    assert lines(tmp_path / "test.csv") == lines(data / "test.csv")
    assert "Alpaydin" in (tmp_path / "CREDIT.md").read_text()


def test_the_log_has_the_gpu_count_then_a_line_for_each_epoch(log, output):
    epochs = json.loads((output / "metrics.json").read_text())["epochs"]
    assert log[0] == "GPUYARD_GPU_COUNT=2"
    assert [line.split()[1] for line in log[1:-1]] == [f"{n + 1}/{epochs}" for n in range(epochs)]


@pytest.mark.usefixtures("log")
def test_the_saved_model_earns_the_reported_accuracy(data, output):
    model = json.loads((output / "model.json").read_text())

    def apply(layer, inputs):
        units = zip(layer["weights"], layer["biases"], strict=True)
        return [bias + sum(w * x for w, x in zip(row, inputs, strict=True)) for row, bias in units]

    hits = []
    for line in lines(data / "test.csv"):
        *pixels, digit = map(int, line.split(","))
        hidden = apply(model["layers"][0], [pixel * model["pixel_scale"] for pixel in pixels])
        scores = apply(model["layers"][1], [max(value, 0) for value in hidden])
        hits.append(scores.index(max(scores)) == digit)
    accuracy = json.loads((output / "metrics.json").read_text())["accuracy"]
    assert accuracy == sum(hits) / len(hits)
    assert accuracy >= 0.95


def test_the_model_depends_on_the_training_rows_alone(data, tmp_path):
    (tmp_path / "train.csv").write_text("\n".join(lines(data / "train.csv")[:40]))
    held_out = lines(data / "test.csv")
    models = []
    for rows in (held_out[:20], held_out[20:50]):
        (tmp_path / "test.csv").write_text("\n".join(rows))
        run(train_digits, tmp_path, tmp_path).check_returncode()
        models.append((tmp_path / "model.json").read_text())
    assert models[0] == models[1]


def test_training_without_data_says_what_is_missing(tmp_path):
    result = run(train_digits, tmp_path, tmp_path)
    assert result.returncode == 1
    assert "train.csv is missing" in result.stderr
    assert not list(tmp_path.iterdir())
