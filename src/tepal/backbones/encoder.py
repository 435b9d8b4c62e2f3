"""The encoder of a pretrained network, which selects the engine for the device."""

import json
import threading
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from tepal.backbones.device import select_device
from tepal.backbones.onnx.engine import OnnxEngine
from tepal.backbones.spec import Backbone, concatenate_features
from tepal.features.cache import EmbeddingCache
from tepal.features.encoder import Encoder
from tepal.images.decoding import DECODER_VERSION
from tepal.images.duplicates import THUMBNAIL_BYTES
from tepal.utils.extras import require_extra
from tepal.utils.stored_files import compute_digest

if TYPE_CHECKING:
    from tepal.backbones.onnx.patch_tokens import PatchTokenPooler


class Engine(Protocol):
    name: str
    batch_size: int

    def run(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Map up to `batch_size` photos, (batch, size, size, 3), to (batch, features, width)."""


class BackboneEncoder(Encoder):
    state: Backbone

    def __init__(self, backbone: Backbone, *, device: str = "auto", float32: bool = False) -> None:
        self.state = backbone
        self.device = select_device(device)
        self.engine: Engine
        if self.device == "cpu" and backbone.graph and not float32:
            self.engine = OnnxEngine(backbone.graph)
        else:
            require_extra("torch", "--float32" if float32 else f"The backbone {backbone.name}")
            from tepal.backbones.torch.engine import TorchEngine

            float16 = self.device != "cpu" and not float32
            self.engine = TorchEngine(backbone, self.device, float16=float16)
        entry = backbone.to_json()
        if self.engine.name == OnnxEngine.name:
            del entry["weights"]  # the graph does not read them, and a saved model has fewer
        key_fields = [entry, self.engine.name, DECODER_VERSION, THUMBNAIL_BYTES]
        self.cache = EmbeddingCache(compute_digest(json.dumps(key_fields).encode()))
        self.feature_weights = np.array(backbone.spec.feature_weights, np.float32)
        self.engine_name, self.batch_size = self.engine.name, self.engine.batch_size
        self.size = backbone.spec.size
        # With the covariance, the grouping thresholds split the scanned leaves of one tree.
        self.grouping_width = backbone.spec.first_order_width
        self._pooler: PatchTokenPooler | None = None
        self._pooler_lock = threading.Lock()

    @property
    def supports_masks(self) -> bool:
        """Whether the engine runs an int8 graph whose vectors consist mostly of pooled patches."""
        is_int8 = isinstance(self.engine, OnnxEngine) and self.state.graph_holds_blocks
        return is_int8 and self.state.spec.covariance is not None

    def set_expected_concurrency(self, call_count: int) -> None:
        if isinstance(self.engine, OnnxEngine):
            self.engine.set_expected_concurrency(call_count)

    def decode_photo(self, photo: bytes | Image.Image | NDArray[Any]) -> NDArray[np.uint8]:
        # `encode` decodes images and arrays before it calls `set_expected_concurrency`.
        if isinstance(self.engine, OnnxEngine) and isinstance(photo, bytes):
            self.engine.start_loading()
        return super().decode_photo(photo)

    def compute_vectors(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self._concatenate_rows(self.engine.run(pixels))

    def compute_masked_vectors(
        self, pixels: NDArray[np.uint8], masks: NDArray[np.bool_]
    ) -> NDArray[np.float32]:
        """Return one photo's vector for each of `masks`, pooled without the masked patches.

        It runs the network once, and requires `supports_masks`.
        """
        from tepal.backbones.onnx.patch_tokens import PatchTokenPooler  # onnx is slow to import

        assert isinstance(self.engine, OnnxEngine)
        with self._pooler_lock:
            self._pooler = self._pooler or PatchTokenPooler(self.engine, self.state.spec)
        return self._concatenate_rows(self._pooler.compute_masked_rows(pixels, masks))

    def _concatenate_rows(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        first_order_count = len(self.feature_weights)
        with np.errstate(invalid="ignore"):  # the caller reports non-finite vectors per photo
            vectors = concatenate_features(rows[:, :first_order_count], self.feature_weights)
            if covariance := self.state.spec.covariance:
                pooled = covariance.weight * rows[:, first_order_count:].reshape(len(rows), -1)
                vectors = np.hstack([vectors, pooled])
                vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors
