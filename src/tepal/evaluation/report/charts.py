"""Compute the coordinates of the report's charts. The template draws them as SVG."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, log10

import numpy as np

from tepal.evaluation.metrics import assign_confidence_bins
from tepal.evaluation.predictions import Predictions
from tepal.evaluation.report.findings import SpeciesSummary
from tepal.utils.text import format_count


@dataclass
class Axis:
    title: str
    ticks: Sequence[float]
    format_tick: Callable[[float], str] = "{:,g}".format
    transform: Callable[[float], float] = float

    def normalize(self, coordinate: float) -> float:
        """Map `coordinate` so that the first tick is 0 and the last is 1."""
        low, high = self.transform(self.ticks[0]), self.transform(self.ticks[-1])
        return (self.transform(coordinate) - low) / (high - low)


@dataclass
class Chart:
    LEFT, RIGHT, TOP, BOTTOM = 54, 388, 12, 216  # of the plot area, in a viewBox of 400 × 260

    x_axis: Axis
    y_axis: Axis
    lines: list[tuple[str, str, str]] = field(default_factory=list)  # CSS class, SVG points, legend
    dots: list[tuple[float, float, float, str]] = field(default_factory=list)  # x, y, radius, title

    def project_x(self, x: float) -> float:
        return round(self.LEFT + self.x_axis.normalize(x) * (self.RIGHT - self.LEFT), 1)

    def project_y(self, y: float) -> float:
        return round(self.BOTTOM - self.y_axis.normalize(y) * (self.BOTTOM - self.TOP), 1)

    def add_line(self, css_class: str, points: Sequence[tuple[float, float]], legend: str) -> None:
        """Add a line and the sentence `legend` about it, unless there are under two `points`."""
        if len(points) > 1:
            svg_points = " ".join(f"{self.project_x(x)},{self.project_y(y)}" for x, y in points)
            self.lines.append((css_class, svg_points, legend))

    def add_dot(self, x: float, y: float, radius: float, title: str) -> None:
        self.dots.append((self.project_x(x), self.project_y(y), round(radius, 1), title))


def _create_rate_axis(title: str, min_rate: float = 0) -> Axis:
    start = next(start for start in (0.8, 0.6, 0) if start <= min_rate)
    return Axis(title, np.linspace(start, 1, 5).tolist(), "{:.0%}".format)


def _create_linear_axis(title: str, maximum: float) -> Axis:
    unit = 10 ** floor(log10(max(maximum, 1e-9) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if 5 * unit * factor >= maximum)
    return Axis(title, [step * i for i in range(max(ceil(maximum / step), 1) + 1)])


def plot_accuracy_by_photo_count(summaries: list[SpeciesSummary]) -> Chart:
    """Plot a dot for each scored species, and a line through the mean of each power of two."""
    summaries = [summary for summary in summaries if summary.scored_count]
    counts = np.array([summary.training_count for summary in summaries])
    accuracies = np.array([summary.accuracy for summary in summaries])
    ticks = [factor * 10**power for power in range(8) for factor in (1, 3)]
    first = np.searchsorted(ticks, counts.min(), "right") - 1
    last = max(np.searchsorted(ticks, counts.max()), first + 1)
    x_axis = Axis("Training photos of the species", ticks[first : last + 1], transform=log10)
    chart = Chart(x_axis, _create_rate_axis("Right", accuracies.min()))
    for summary in summaries:
        count, accuracy = summary.training_count, summary.accuracy
        title = f"{summary.name}: {accuracy:.0%} with {format_count(count, 'photo')}"
        chart.add_dot(count, accuracy, 3.5, title)
    bins = np.log2(counts).astype(int)
    masks = (bins == index for index in np.unique(bins))
    means = [(counts[mask].mean(), accuracies[mask].mean()) for mask in masks]
    chart.add_line("solid", means, "The line is their mean.")
    return chart


def plot_reliability(predictions: Predictions) -> Chart:
    confidences, is_correct = predictions.confidences, predictions.is_correct
    chart = Chart(
        _create_rate_axis("Probability of the first candidate"), _create_rate_axis("Right")
    )
    chart.add_line("dashed", [(0, 0), (1, 1)], "Under the dashed line, the model is too sure.")
    bins = assign_confidence_bins(confidences)
    for mask in (bins == index for index in np.unique(bins)):
        confidence, accuracy = float(confidences[mask].mean()), float(is_correct[mask].mean())
        title = f"{format_count(mask.sum(), 'photo')} at {confidence:.0%}: {accuracy:.0%} right"
        chart.add_dot(confidence, accuracy, 2.5 + 8 * mask.mean() ** 0.35, title)
    return chart


def plot_training_curves(curves: list[dict[str, float]]) -> dict[str, Chart]:
    """Plot the accuracy on training and validation photos, and the loss, against the epoch."""
    epoch_axis = _create_linear_axis("Epoch", max(len(curves), 4))
    loss_axis = _create_linear_axis("Species loss", max(row["species_loss"] for row in curves))
    accuracy, loss = Chart(epoch_axis, _create_rate_axis("Right")), Chart(epoch_axis, loss_axis)
    for chart, key, css_class, legend in (
        (accuracy, "top1", "solid", "Solid: held-out photos."),
        (accuracy, "train_top1", "dashed", "Dashed: training photos."),
        (loss, "species_loss", "solid", "The line is for the training photos."),
    ):
        points = [(row["epoch"], row[key]) for row in curves if key in row]
        chart.add_line(css_class, points, legend)
        for epoch, y in points:
            chart.add_dot(epoch, y, 2.5, f"Epoch {epoch:g}: {y:.3f}")
    return {"accuracy": accuracy, "loss": loss}
