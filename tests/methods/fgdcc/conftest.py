import pytest

import tepal
from tepal.methods.fgdcc import training


class TrainerCreated(Exception):
    """Aborts `tepal.train` before the first step. Its argument is the trainer."""


@pytest.fixture(scope="session")
def create_trainer(shared_cache, leaves, tiny_vit):
    """Return a function that builds the trainer that `tepal.train` would run with `config`."""

    def abort_training(trainer, *_, **__):
        raise TrainerCreated(trainer)

    def create(backbone=tiny_vit, float32=True, source=leaves, **config):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(TrainerCreated) as raised:
            patch.setattr(training, "run_epochs", abort_training)
            tepal.train(source, method="fgdcc", backbone=backbone, config=config, float32=float32)
        return raised.value.args[0]

    return create
