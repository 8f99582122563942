"""Trains a small neural network to tell two spirals apart, with a parameter server.

One actor holds the weights. At each step, every trainer works out a gradient on points of its own, and the
server applies their mean. The driver only passes refs between them.
"""

import argparse
import math
import random
import time
from typing import Any

import tinyray

Vector = list[float]  # for each hidden unit: its weights for x and y, its bias, and its output weight
Example = tuple[float, float, int]  # x, y and which spiral the point is on

HIDDEN_UNITS = 24
BATCH_SIZE = 16
LEARNING_RATE = 0.05
REPORTS = 8


def sample(rng: random.Random, count: int) -> list[Example]:
    examples = []
    for _ in range(count):
        label, radius = rng.randrange(2), rng.uniform(0.1, 1)
        angle = 2 * math.pi * radius + math.pi * label + rng.gauss(0, 0.25)
        examples.append((radius * math.cos(angle), radius * math.sin(angle), label))
    return examples


def forward(weights: Vector, x: float, y: float) -> tuple[Vector, float]:
    """Returns the hidden units' outputs, and the probability that the point is on spiral 1."""
    units = range(0, len(weights), 4)
    hidden = [math.tanh(weights[at] * x + weights[at + 1] * y + weights[at + 2]) for at in units]
    score = sum(output * weight for output, weight in zip(hidden, weights[3::4], strict=True))
    return hidden, (1 + math.tanh(score / 2)) / 2  # the logistic function, in a form that cannot overflow


def evaluate(weights: Vector, examples: list[Example]) -> tuple[float, float]:
    """Returns the mean log loss and the accuracy."""
    likelihoods = [abs(1 - label - forward(weights, x, y)[1]) for x, y, label in examples]
    loss = -sum(math.log(max(likelihood, 1e-12)) for likelihood in likelihoods)
    return loss / len(examples), sum(likelihood > 0.5 for likelihood in likelihoods) / len(examples)


@tinyray.remote
class Trainer:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)

    def gradient(self, weights: Vector) -> Vector:
        gradient = [0.0] * len(weights)
        for x, y, label in sample(self.rng, BATCH_SIZE):
            hidden, probability = forward(weights, x, y)
            error = (probability - label) / BATCH_SIZE
            for unit, output in enumerate(hidden):
                at = 4 * unit
                slope = error * weights[at + 3] * (1 - output * output)
                gradient[at] += slope * x
                gradient[at + 1] += slope * y
                gradient[at + 2] += slope
                gradient[at + 3] += error * output
        return gradient


@tinyray.remote
class ParameterServer:
    def __init__(self) -> None:
        rng = random.Random("weights")
        self.weights = [rng.gauss(0, spread) for _ in range(HIDDEN_UNITS) for spread in (3, 3, 1.5, 0.1)]
        self.momentum = [0.0] * len(self.weights)

    def current(self) -> Vector:
        return list(self.weights)

    def apply(self, *gradients: Vector) -> Vector:
        for at, slopes in enumerate(zip(*gradients, strict=True)):
            self.momentum[at] = 0.9 * self.momentum[at] + sum(slopes) / len(slopes)
            self.weights[at] -= LEARNING_RATE * self.momentum[at]
        return self.current()


def draw(weights: Vector, columns: int = 48, rows: int = 20) -> None:
    for row in range(rows):
        y = 1 - 2 * row / (rows - 1)
        points = [(2 * column / (columns - 1) - 1, y) for column in range(columns)]
        marks = (" " if math.hypot(*p) > 1 else ".#"[forward(weights, *p)[1] > 0.5] for p in points)
        print("".join(marks).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=800, help="default: %(default)s")
    parser.add_argument("--trainers", type=int, default=2, help="default: %(default)s")
    parser.add_argument("--cpus", type=int, help="default: all")
    options = parser.parse_args()
    for name, value in vars(options).items():
        if value is not None and value < 1:
            parser.error(f"--{name} must be at least 1")
    unseen = sample(random.Random("unseen"), 1000)

    with tinyray.init(num_cpus=options.cpus):
        start = time.perf_counter()
        server: Any = ParameterServer.remote()
        trainers: list[Any] = [Trainer.remote(seed) for seed in range(options.trainers)]
        weights = server.current.remote()
        loss, first_accuracy = evaluate(tinyray.get(weights), unseen)
        print(f" step   loss  accuracy\n{0:5}  {loss:.3f}  {first_accuracy:8.1%}")
        for step in range(1, options.steps + 1):
            weights = server.apply.remote(*[trainer.gradient.remote(weights) for trainer in trainers])
            if step % math.ceil(options.steps / REPORTS) == 0 or step == options.steps:
                loss, accuracy = evaluate(tinyray.get(weights), unseen)
                print(f"{step:5}  {loss:.3f}  {accuracy:8.1%}")
        seconds = time.perf_counter() - start
        print("\nWhich spiral the model picks, at each point of the plane:")
        draw(tinyray.get(weights))

    print(f"Took {options.steps:,} steps with {options.trainers} trainers in {seconds:.2f} s.")
    print(f"Accuracy on {len(unseen):,} unseen points went from {first_accuracy:.1%} to {accuracy:.1%}.")


if __name__ == "__main__":
    main()
