"""The demo's train step: a network with one hidden layer, in plain Python so that its image stays small."""

import json
import math
import os
import random
import sys
from dataclasses import dataclass
from operator import mul
from pathlib import Path

# The rate and the smoothing were chosen by cross-validation within train.csv.
SEED = 0
PIXELS, HIDDEN, DIGITS = 64, 32, 10
EPOCHS = 12
LEARNING_RATE = 0.1
SMOOTHING = 0.1  # The share of each label that is spread over all digits, against overfitting.

Vector = list[float]
Example = tuple[Vector, int]


@dataclass
class Layer:
    weights: list[Vector]  # One row for each output.
    biases: Vector

    @classmethod
    def initial(cls, inputs: int, outputs: int, rng: random.Random) -> "Layer":
        spread = math.sqrt(2 / inputs)
        return cls([[rng.gauss(0, spread) for _ in range(inputs)] for _ in range(outputs)], [0.0] * outputs)

    def apply(self, inputs: Vector) -> Vector:
        return [dot(row, inputs) + bias for row, bias in zip(self.weights, self.biases, strict=True)]

    def descend(self, inputs: Vector, gradient: Vector, rate: float) -> None:
        for unit, slope in enumerate(gradient):
            if step := rate * slope:
                self.weights[unit] = [w - step * x for w, x in zip(self.weights[unit], inputs, strict=True)]
                self.biases[unit] -= step


@dataclass
class Network:
    hidden: Layer
    output: Layer

    def forward(self, pixels: Vector) -> tuple[Vector, Vector]:
        """The hidden activations, and each digit's probability."""
        activations = [max(value, 0.0) for value in self.hidden.apply(pixels)]
        scores = self.output.apply(activations)
        highest = max(scores)
        odds = [math.exp(score - highest) for score in scores]
        total = sum(odds)
        return activations, [odd / total for odd in odds]

    def learn(self, pixels: Vector, digit: int, rate: float) -> float:
        """Take one step of gradient descent, and return the cross-entropy before it."""
        activations, probabilities = self.forward(pixels)
        errors = [p - SMOOTHING / DIGITS for p in probabilities]
        errors[digit] -= 1 - SMOOTHING
        columns = zip(*self.output.weights, strict=True)
        blame = [
            dot(list(c), errors) if active else 0.0 for c, active in zip(columns, activations, strict=True)
        ]
        self.output.descend(activations, errors, rate)
        self.hidden.descend(pixels, blame, rate)
        return -math.log(max(probabilities[digit], sys.float_info.min))

    def accuracy(self, examples: list[Example]) -> float:
        hits = 0
        for pixels, digit in examples:
            _, probabilities = self.forward(pixels)
            hits += probabilities.index(max(probabilities)) == digit
        return hits / len(examples)


def dot(left: Vector, right: Vector) -> float:
    return float(sum(map(mul, left, right)))


def read(path: Path) -> list[Example]:
    if not path.exists():
        sys.exit(f"{path} is missing. Run this image with the demo's data image.")
    rows = ([int(cell) for cell in line.split(",")] for line in path.read_text().splitlines())
    return [([pixel / 16 for pixel in row[:PIXELS]], row[PIXELS]) for row in rows]


def train(examples: list[Example]) -> tuple[Network, float]:
    """The trained network, and its mean loss in the last epoch."""
    rng = random.Random(SEED)
    network = Network(Layer.initial(PIXELS, HIDDEN, rng), Layer.initial(HIDDEN, DIGITS, rng))
    loss = math.nan
    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        shuffled = rng.sample(examples, len(examples))
        loss = sum(network.learn(pixels, digit, rate) for pixels, digit in shuffled) / len(examples)
        print(f"epoch {epoch + 1}/{EPOCHS} loss {loss:.4f}", flush=True)
    return network, loss


def main(data: Path = Path("/data"), output: Path = Path("/output")) -> None:
    print(f"GPUYARD_GPU_COUNT={os.environ.get('GPUYARD_GPU_COUNT', 'unset')}", flush=True)
    examples = read(data / "train.csv")
    network, loss = train(examples)
    held_out = read(data / "test.csv")  # Opened only now, so it cannot steer the training.
    accuracy = network.accuracy(held_out)
    print(f"accuracy {accuracy:.4f} on {len(held_out)} held-out digits", flush=True)

    model = {
        "pixel_scale": 1 / 16,
        "activation": "relu",
        "layers": [vars(network.hidden), vars(network.output)],
    }
    metrics = {
        "accuracy": accuracy,
        "train_loss": loss,
        "epochs": EPOCHS,
        "train_examples": len(examples),
        "test_examples": len(held_out),
    }
    output.mkdir(exist_ok=True)
    (output / "model.json").write_text(json.dumps(model) + "\n")
    (output / "metrics.json").write_text(json.dumps(metrics, indent=2) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
