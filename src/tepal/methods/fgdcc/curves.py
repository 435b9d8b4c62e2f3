"""The metrics of each epoch as CSV and for TensorBoard, as in the FGDCC paper's Figures 4 to 7."""

import csv
import io
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.outputs import write_atomically

type Curves = list[dict[str, int | float]]

TABLE_NAME, EVENTS_NAME = "curves.csv", "events.out.tfevents.tepal"
COLUMNS = """epoch top1 top5 macro_top1 macro_top5 train_top1 species_loss subclass_loss
reconstruction_loss kmeans_loss empty_k2 empty_k3 empty_k4 empty_k5 learning_rate""".split()


def write_curves(directory: Path, curves: Curves) -> None:
    """Make both files hold exactly `curves`, so an epoch that a restart repeats appears once."""
    table, events = io.StringIO(), io.BytesIO()
    table_writer, event_writer = csv.DictWriter(table, COLUMNS), RecordWriter(events)
    table_writer.writeheader()
    event_writer.write(Event(file_version="brain.Event:2").SerializeToString())
    for metrics in curves:
        table_writer.writerow({name: f"{metric:.6g}" for name, metric in metrics.items()})
        scalars = [{"tag": n, "simple_value": metrics[n]} for n in COLUMNS[1:] if n in metrics]
        event = Event(step=int(metrics["epoch"]), summary={"value": scalars})
        event_writer.write(event.SerializeToString())
    try:
        # The event file comes first, because it identifies a run's directory after a kill.
        _write_events(directory / EVENTS_NAME, events.getvalue())
        write_atomically(directory / TABLE_NAME, table.getvalue().encode())
    except OSError as error:
        raise TepalError(
            f"Cannot write the curves in {directory}: {summarize_error(error)}."
        ) from error


def _write_events(path: Path, content: bytes) -> None:
    """Append if `content` extends the file: a running TensorBoard ignores a replaced file."""
    if path.exists() and content.startswith(stored_content := path.read_bytes()):
        with path.open("ab") as file:
            file.write(content[len(stored_content) :])
    else:
        write_atomically(path, content)


def format_metrics(metrics: dict[str, float]) -> str:
    text = f"species loss {metrics['species_loss']:.3f}"
    if "top1" in metrics:
        text += f", held-out top-1 {metrics['top1']:.1%} (macro {metrics['macro_top1']:.1%})"
    if "empty_k2" in metrics:
        counts = " ".join(str(metrics[f"empty_k{k}"]) for k in range(2, 6))
        text += f", empty clusters for K = 2 to 5: {counts}"
    return text
