"""Training on a CUDA device gives the CPU's result."""

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")

STEP_COUNT = 3


def collect_gradients(trainer):
    """Return the gradients of each step, without updating the weights."""
    parameters, gradients = trainer.optimizers.parameters.values(), []

    def record_gradients(progress):
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in parameters]).cpu())
        trainer.model.zero_grad()

    trainer.optimizers.step = record_gradients
    for step, micro_batches in enumerate(trainer.loader.iterate_steps(range(STEP_COUNT))):
        trainer.run_step(step, micro_batches)
    return torch.stack(gradients)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"compile": True},
        {"micro_batch": 5},
        {"activation_checkpointing": True},
        {"photo_memory_gb": 0},
        {"preset": "default", "k_by": "silhouette", "reduction": "pca"},
    ],
    ids=str,
)
def test_gpu_gradients_match_cpu_gradients(create_trainer, config, monkeypatch):
    config = {"preset": "paper", "batch": 12, "blocks": "all", "compile": False} | config
    config |= {"hold_out": False, "emphasis": 0.0}  # both depend on the device's rounding
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cpu_trainer = create_trainer(**config | {"compile": False, "train_size": "full"})
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    gpu_trainer = create_trainer(**config)
    assert (cpu_trainer.group.device.type, gpu_trainer.group.device.type) == ("cpu", "cuda")
    gpu_trainer.model.load_state_dict(cpu_trainer.model.state_dict())
    expected, actual = collect_gradients(cpu_trainer), collect_gradients(gpu_trainer)
    assert ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max() < 0.01
