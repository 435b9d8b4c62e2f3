"""The optimisations of a training step do not change its result."""

import copy
from functools import partial

import pytest
import torch

from tepal.methods.fgdcc.augmentation import augment_batch


def compute_gradients(trainer):
    trainer.optimizers.step = lambda progress: None
    trainer.run_step(0, next(trainer.loader.iterate_steps(range(1))))
    parameters = trainer.optimizers.parameters.values()
    return torch.cat([parameter.grad.flatten() for parameter in parameters])


@pytest.mark.parametrize(
    "config",
    [
        {"micro_batch": 5},
        {"activation_checkpointing": True},
        {"compile": True},
        {"photo_memory_gb": 0},
    ],
)
def test_performance_settings_give_same_gradients(create_trainer, config, monkeypatch):
    # This backend requires one graph for each block, but skips the slow code generation.
    compile_graph = partial(torch.compile, backend="aot_eager", fullgraph=True)
    monkeypatch.setattr(torch, "compile", compile_graph)
    expected = compute_gradients(create_trainer(preset="paper", batch=12))
    actual = compute_gradients(create_trainer(preset="paper", batch=12, **config))
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("config", [{"preset": "paper"}, {"k_by": "silhouette"}])
def test_step_does_not_synchronise_with_device(create_trainer, config):
    """Meta tensors have no values, so any operation that would wait for a GPU fails on them."""
    trainer = create_trainer(**config)
    [(batch, views), *_] = trainer.loader._load_step(0, trainer.sampler.sample_epoch(0, seed=0))
    batch = batch.to_device(torch.device("meta"))
    pixels = augment_batch(batch.pixels, views, trainer.config.augmentation, 56)
    model = copy.deepcopy(trainer.model).to("meta")
    model(batch._replace(pixels=pixels))[0].backward()
    assert torch.nn.utils.clip_grad_norm_(model.parameters(), 1).is_meta


def test_epoch_yields_every_sample_index_once(create_trainer):
    loader = create_trainer(preset="paper", batch=16).loader
    steps = loader.iterate_steps(range(loader.steps_per_epoch, 2 * loader.steps_per_epoch))
    indices = torch.cat([batch.sample_indices for batches in steps for batch in batches])
    assert len(loader.sampler.sample_photos) == 60
    assert sorted(indices.tolist()) == [*range(60), *[60] * 4]
