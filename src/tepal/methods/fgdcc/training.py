"""The `fgdcc` method from end to end: fit a frozen model, fine-tune it, and select one of them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tepal.backbones.encoder import BackboneEncoder
from tepal.backbones.spec import Backbone
from tepal.datasets.labels import group_by_label
from tepal.datasets.records import PhotoRecord
from tepal.features.encoder import EncodedPhoto
from tepal.features.label_conflicts import find_label_conflicts, resolve_label_conflicts
from tepal.features.pixel_cache import PixelCache
from tepal.features.training_set import TrainingSet, build_training_set
from tepal.heads.cross_validation import (
    PrototypeFit,
    fit_prototype_head,
    get_genus_indices,
)
from tepal.heads.fit_result import FitResult
from tepal.heads.fitter import HeadFitter
from tepal.heads.subclass_head import SubclassHead
from tepal.heads.validation import ValidationResult
from tepal.images.decoding import create_changed_photo_error
from tepal.methods.base import TrainingResult
from tepal.methods.config import Settings
from tepal.methods.fgdcc.augmentation import compute_decode_size
from tepal.methods.fgdcc.checkpoint import (
    Checkpoint,
    RunDirectory,
    check_run_directory,
    compute_identity,
    delete_checkpoint,
)
from tepal.methods.fgdcc.config import FgdccConfig
from tepal.methods.fgdcc.curves import Curves
from tepal.methods.fgdcc.distributed import ProcessGroup, join_process_group
from tepal.methods.fgdcc.gate import is_reliable_gain
from tepal.methods.fgdcc.initialization import FrozenStart, create_trainer
from tepal.methods.fgdcc.loader import BatchLoader
from tepal.methods.fgdcc.loop import run_epochs
from tepal.methods.fgdcc.migrations import migrate_tensors
from tepal.methods.fgdcc.network import TrainableVit, enable_mean_pooling, load_vit
from tepal.methods.fgdcc.plan import TrainingPlan, create_plan, measure_photo_size
from tepal.methods.fgdcc.sampler import Sampler, create_sampler
from tepal.methods.options import FitOptions, TrainingOptions
from tepal.methods.quality import prepare_requested_backbone
from tepal.utils.arrays import FloatArray, IndexArray
from tepal.utils.logging import logger
from tepal.utils.text import format_count

# The fields of `TrainingPlan` that a resumed run keeps, by their settings' keys
RESTORED_FIELDS = {"blocks": "block_count", "train_size": "train_size", "epochs": "epoch_count"}


def train_fgdcc(
    records: list[PhotoRecord], options: FitOptions, config: FgdccConfig
) -> TrainingResult:
    if options.run_folder is not None:
        check_run_directory(Path(options.run_folder))
    with join_process_group(options.device) as group:
        name = config.backbone if "backbone" in config.model_fields_set else None
        backbone = prepare_requested_backbone(name, options, len(records))
        vit = load_vit(backbone)
        if config.features == "patches":
            backbone = enable_mean_pooling(backbone.spec, vit)
        create_encoder = partial(BackboneEncoder, device=str(group.device), float32=options.float32)
        encoder = create_encoder(backbone)
        encode = partial(_encode_distributed, encoder, group, options)
        training_set = build_training_set(
            encode,
            records,
            options.source,
            device=encoder.device,
            split_by=options.split_by,
            keep_conflicts=True,
        )
        del encoder, encode  # on a GPU, the encoder holds a second copy of the weights
        run = _Run(options, config, group, int(options.seed), backbone, vit, training_set)
        backbone, training_set, fit = run.resolve_conflicts().fit()
        if not (fit.settings["fine_tuned"] or options.float32):  # tuned weights exist nowhere else
            backbone = backbone.drop_block_weights()
        return TrainingResult(create_encoder(backbone), training_set, fit)


def _encode_distributed(
    encoder: BackboneEncoder, group: ProcessGroup, options: TrainingOptions, paths: list[Path]
) -> list[EncodedPhoto]:
    """Encode a shard of `paths` on each rank, and return all results on every rank."""
    stride, progress = group.world_size, options.progress and group.is_main
    shard = encoder.encode_files(paths[group.rank :: stride], progress=progress)
    shards = group.gather_objects(list(shard))
    return [shards[index % stride][index // stride] for index in range(len(paths))]


@dataclass(frozen=True)
class _Run:
    options: TrainingOptions
    config: FgdccConfig
    group: ProcessGroup
    seed: int
    backbone: Backbone  # pretrained; it gave the vectors of `training_set`
    vit: Any  # the network of `backbone`, which is trained in place
    training_set: TrainingSet

    @cached_property
    def genera(self) -> IndexArray:
        return get_genus_indices(self.training_set)

    def resolve_conflicts(self) -> "_Run":
        """Return the run without label conflicts, unless an earlier release began it with them."""
        if not find_label_conflicts(self.training_set):
            return self
        if self._read_unfinished_settings(self._create_plan()[0]):
            logger.warning(
                "The unfinished run began with photos under several species, and keeps them. "
                "tepal check lists them."
            )
            return self
        return replace(self, training_set=resolve_label_conflicts(self.training_set))

    def fit(self) -> tuple[Backbone, TrainingSet, FitResult]:
        config, training_set = self.config, self.training_set
        plan, uniform_sampler = self._create_plan()
        if stored := self._read_unfinished_settings(plan):
            plan = replace(plan, **{field: stored[key] for key, field in RESTORED_FIELDS.items()})
        settings = self._collect_settings(plan)
        directory = self._find_directory(settings)
        checkpoint = directory.read_checkpoint(self.group)

        logger.info("Tuning the frozen start by cross-validation.")
        frozen_fit = self.group.broadcast_result(
            partial(self._fit_frozen_head, subclasses=config.subclasses.mode == "auto")
        )
        fallback = frozen_fit.to_fit_result(subclasses=config.subclasses.mode, fine_tuned=False)
        sampler = self._create_sampler(frozen_fit, checkpoint, uniform_sampler)
        validation_indices = sampler.validation_indices
        if config.fall_back_to_frozen and config.use_validation_set and not len(validation_indices):
            logger.warning(
                "No species has two observations to check training on. Keeping the frozen model."
            )
            return self.backbone, training_set, fallback

        start = FrozenStart.create(
            self._extract_first_order_vectors(), frozen_fit.config, config.subclasses
        )
        network, head, curves = self._fine_tune(plan, sampler, start, directory, checkpoint)
        logger.info("Reading the photos with the trained backbone.")
        tuned_backbone = network.to_backbone()
        vectors = self._compute_vectors(tuned_backbone)
        if self.options.run_folder is None and self.group.is_main:
            delete_checkpoint(directory.path)

        def fit_final_head(species_photos: list[IndexArray]) -> SubclassHead:
            if config.final_head == "trained":
                return head
            return start.refit_head(
                vectors, species_photos, self.genera, config.subclasses, self.seed
            )

        species_photos, validation = group_by_label(training_set.labels), None
        if len(validation_indices):
            is_train = ~np.isin(np.arange(len(vectors)), validation_indices)
            train_photos = [photos[is_train[photos]] for photos in species_photos]
            validation = self._validate_head(fit_final_head(train_photos), vectors, sampler)
            is_better = self._compare_with_frozen(validation, frozen_fit, train_photos, sampler)
            if config.fall_back_to_frozen and not is_better:
                logger.info("Training did not do better, so the model is the frozen one.")
                return self.backbone, training_set, fallback
        final_head, settings = fit_final_head(species_photos), settings | {"fine_tuned": True}
        fit = FitResult(final_head, validation, validation_indices, settings, curves=curves)
        return tuned_backbone, replace(training_set, vectors=vectors), fit

    def _create_plan(self) -> tuple[TrainingPlan, Sampler]:
        """Return a plan that does not depend on rounding, and the sampler that sized it."""
        # Inferred groups depend on the vectors' rounding, so only the explicit ones are used.
        training_set = replace(self.training_set, groups=self.training_set.explicit_groups)
        uniform_sampler = create_sampler(training_set, self.config, self.seed, None)
        plan = create_plan(
            self.config,
            self.vit,
            sample_count=len(uniform_sampler.sample_photos),
            device=self.group.device,
            photo_size=None if self.options.size else measure_photo_size(training_set.paths),
            float32=self.options.float32,
        )
        return plan, uniform_sampler

    def _read_unfinished_settings(self, plan: TrainingPlan) -> Settings:
        """Return the settings of an unfinished run that `plan` can resume, or else no settings.

        An earlier release may have resolved the `RESTORED_FIELDS` that are `auto` differently.
        """
        configured = self.config.to_settings()
        auto_keys = [key for key in RESTORED_FIELDS if configured[key] == "auto"]
        directory = self._find_directory(self._collect_settings(plan), auto_keys)
        return self.group.broadcast_result(directory.read_unfinished_identity)

    def _collect_settings(self, plan: TrainingPlan) -> Settings:
        settings = self.config.to_settings(include_performance=False) | plan.to_settings()
        del settings["backbone"]  # it may be a path
        return settings

    def _find_directory(self, settings: Settings, ignored_keys: Iterable[str] = ()) -> RunDirectory:
        identity = compute_identity(self.training_set, self.backbone, self.options, settings)
        ignored_keys = {*ignored_keys, *self.config.find_ineffective_keys()}
        if self.options.run_folder:
            return RunDirectory(Path(self.options.run_folder), identity, ignored_keys)
        return RunDirectory.find_in_cache(identity, ignored_keys)

    def _fit_frozen_head(self, *, subclasses: bool) -> PrototypeFit:
        photos = self.training_set
        return fit_prototype_head(
            photos.vectors,
            photos.labels,
            photos.groups,
            genera=self.genera,
            subclasses=subclasses,
            seed=self.seed,
        )

    def _extract_first_order_vectors(self) -> NDArray[np.float16]:
        """Return the training vectors without the covariance, as the trainable ViT has none."""
        spec, vectors = self.backbone.spec, self.training_set.vectors
        if not spec.covariance:
            return vectors
        return vectors[:, : spec.first_order_width] * np.float16(
            np.hypot(1, spec.covariance.weight)
        )

    def _create_sampler(
        self, frozen_fit: PrototypeFit, checkpoint: Checkpoint, uniform_sampler: Sampler
    ) -> Sampler:
        if not checkpoint.tensors:
            return create_sampler(self.training_set, self.config, self.seed, frozen_fit)
        tensors = migrate_tensors(checkpoint.tensors, uniform_sampler)
        return Sampler.from_tensors(tensors, self.training_set.labels, self.config.sampling)

    def _fine_tune(
        self,
        plan: TrainingPlan,
        sampler: Sampler,
        start: FrozenStart,
        directory: RunDirectory,
        checkpoint: Checkpoint,
    ) -> tuple[TrainableVit, SubclassHead, Curves]:
        """Train from `checkpoint`. The optimisers and the pixel cache are released on return."""
        config, is_cpu = self.config, self.group.device.type == "cpu"
        if config.subclasses.mode == "auto" and not start.head_config.subclass_penalty:
            logger.info(
                "Looks do not help the frozen start, so none are trained. "
                "Set look_price to force them."
            )
        network = TrainableVit(
            self.backbone.spec, self.vit, config, plan, is_cpu=is_cpu, float32=self.options.float32
        )
        loader = self._create_loader(plan, sampler, start.vectors.shape[1])
        trainer = create_trainer(network, loader, start, checkpoint.tensors)
        checkpoint.tensors.clear()  # the trainer has a copy
        last_blocks = f"the last {format_count(plan.block_count, 'block')}"
        logger.info(
            "Training %s at %d pixels in %s for %s, with %s held out. Checkpoints and curves: %s",
            last_blocks if network.frozen_depth else "all blocks",
            plan.train_size,
            "bfloat16" if plan.use_bfloat16 else "float32",
            format_count(plan.epoch_count, "epoch"),
            format_count(len(sampler.validation_indices), "photo"),
            directory.path,
        )
        curves = run_epochs(trainer, directory, checkpoint, progress=self.options.progress)
        head = trainer.model.classifiers.to_head(fold_centring=config.features == "patches")
        return network, head, curves

    def _create_loader(
        self, plan: TrainingPlan, sampler: Sampler, feature_width: int
    ) -> BatchLoader:
        paths, hashes = self.training_set.paths, self.training_set.file_hashes
        size = compute_decode_size(self.config.augmentation, plan.train_size)
        cache = PixelCache(size, max_bytes=self.config.performance.pixel_cache_gb * 1e9)
        return BatchLoader(
            read_pixels=lambda index: cache.get(paths[index], hashes[index]),
            sampler=sampler,
            feature_width=feature_width,
            config=self.config,
            plan=plan,
            group=self.group,
            seed=self.seed,
        )

    def _compute_vectors(self, backbone: Backbone) -> NDArray[np.float16]:
        paths, options = self.training_set.paths, self.options
        encoder = BackboneEncoder(backbone, device=str(self.group.device), float32=options.float32)
        photos = _encode_distributed(encoder, self.group, options, paths)
        for path, photo, file_hash in zip(
            paths, photos, self.training_set.file_hashes, strict=True
        ):
            if photo.vector is None or photo.file_hash != file_hash:
                raise create_changed_photo_error(path, photo.error)
        return np.array([photo.vector for photo in photos])

    def _validate_head(
        self, head: SubclassHead, vectors: FloatArray, sampler: Sampler
    ) -> ValidationResult:
        indices, labels = sampler.validation_indices, self.training_set.labels
        scores = head.compute_scores(vectors[indices])
        return ValidationResult.from_scores(scores, labels[indices], np.bincount(labels))

    def _compare_with_frozen(
        self,
        tuned: ValidationResult,
        frozen_fit: PrototypeFit,
        photos: list[IndexArray],
        sampler: Sampler,
    ) -> bool:
        """Return whether `tuned` beats a frozen head that is fitted to each species' `photos`."""
        vectors = self.training_set.vectors
        head = HeadFitter(vectors, photos, genera=self.genera, seed=self.seed).fit_head(
            frozen_fit.config
        )
        frozen = self._validate_head(head, vectors, sampler)
        accuracies = (f"{validation.estimate.macro_top1:.1%}" for validation in (frozen, tuned))
        logger.info("Held-out macro top-1: %s frozen, %s trained.", *accuracies)
        if not tuned.is_better_in_both_metrics(frozen):
            return False
        if self.config.subclasses.mode == "off":  # the photos may have looks all the same
            frozen_fit = self._fit_frozen_head(subclasses=True)
        if (penalty := frozen_fit.config.subclass_penalty) is None:
            return True
        fitter = HeadFitter(vectors, group_by_label(self.training_set.labels), seed=self.seed)
        subclasses = fitter.assign_subclasses(penalty)
        return is_reliable_gain(frozen, tuned, subclasses, sampler.validation_indices)
