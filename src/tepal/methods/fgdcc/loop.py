"""The training loop, which writes checkpoints and curves (the metrics of each epoch)."""

import time

import torch

from tepal.methods.fgdcc.checkpoint import Checkpoint, RunDirectory
from tepal.methods.fgdcc.curves import Curves, format_metrics, write_curves
from tepal.methods.fgdcc.trainer import Trainer
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger, track_progress

# The steps between checks of the loss, which synchronise with the device
CPU_CHECK_INTERVAL, GPU_CHECK_INTERVAL = 10, 50
MIN_CHECKPOINT_SECONDS = 30  # between checkpoints
MAX_CHECKPOINT_OVERHEAD = 0.03  # the fraction of the time that is spent on writing them


def run_epochs(
    trainer: Trainer, directory: RunDirectory, checkpoint: Checkpoint, *, progress: bool
) -> Curves:
    """Train from the step of `checkpoint` to the end, and return the curves of all epochs."""
    group, step_count, curves = trainer.group, trainer.step_count, list(checkpoint.curves)
    check_interval = CPU_CHECK_INTERVAL if group.device.type == "cpu" else GPU_CHECK_INTERVAL
    next_save_time = time.monotonic() + MIN_CHECKPOINT_SECONDS
    steps = range(checkpoint.step, step_count)
    batches = track_progress(
        trainer.loader.iterate_steps(steps),
        total=len(steps),
        photos_per_item=trainer.plan.batch_size,
        enabled=progress and group.is_main and bool(steps),
    )
    if group.is_main:
        write_curves(directory.path, curves)

    for completed_steps, micro_batches in enumerate(batches, start=checkpoint.step + 1):
        try:
            trainer.run_step(completed_steps - 1, micro_batches)
        except torch.OutOfMemoryError as error:
            raise TepalError(
                f"The GPU ran out of memory with {len(micro_batches[0].labels)} photos at once. In "
                "the config, lower micro_batch or set activation_checkpointing = true."
            ) from error
        epoch, step_in_epoch = divmod(completed_steps, trainer.loader.steps_per_epoch)
        if step_in_epoch % check_interval:
            continue
        if not trainer.has_finite_losses():
            raise _create_divergence_error(completed_steps, directory)
        if not step_in_epoch:
            curves.append(trainer.finish_epoch(epoch))
            summary = format_metrics(curves[-1])
            logger.info("Epoch %d of %d: %s.", epoch, trainer.plan.epoch_count, summary)
            if group.is_main:
                write_curves(directory.path, curves)

        start_time, is_finished = time.monotonic(), completed_steps == step_count
        if is_finished or group.gather_objects(start_time >= next_save_time)[0]:
            tensors = trainer.to_tensors(is_finished=is_finished)
            if not all(tensor.isfinite().all() for tensor in tensors.values()):
                raise _create_divergence_error(completed_steps, directory)
            if group.is_main:
                directory.write_checkpoint(Checkpoint(completed_steps, curves, tensors), step_count)
            end_time = time.monotonic()
            interval = (end_time - start_time) / MAX_CHECKPOINT_OVERHEAD
            next_save_time = end_time + max(MIN_CHECKPOINT_SECONDS, interval)
    return curves


def _create_divergence_error(step: int, directory: RunDirectory) -> TepalError:
    return TepalError(
        f"The loss or the weights were no longer finite by step {step:,}. "
        f"{directory.describe_last_checkpoint()} "
        "Delete the run directory, and start again with a lower learning_rate or with --float32."
    )
