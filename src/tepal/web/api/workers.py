"""Decode and score uploads in a thread pool."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event

from tepal.images.coordinates import Coordinates
from tepal.images.decoding import hash_content, open_image
from tepal.images.pictures import encode_jpeg
from tepal.model.inputs import InferenceInput
from tepal.model.model import Model
from tepal.model.predictor import Predictor, ScoredInput
from tepal.model.saliency import supports_masks
from tepal.utils.errors import PhotoError
from tepal.utils.parallel import MAX_WORKERS, count_cores
from tepal.web.api.cancellation import CancellableEncoder, require_connection
from tepal.web.api.uploads import Upload, UploadError

MAX_MEGAPIXELS = 70


class InferencePool:
    def __init__(self, model: Model, predictor: Predictor) -> None:
        self.model, self.predictor = model, predictor
        self.executor = ThreadPoolExecutor(min(count_cores(), MAX_WORKERS))

    async def score_uploads(
        self,
        uploads: list[Upload],
        organs: list[str],
        coordinates: Coordinates | None,
        disconnected: Event,
    ) -> list[ScoredInput]:
        """Return a prediction for each upload. `coordinates` override the photos' GPS tags."""
        inputs = (
            InferenceInput(b"", 0, "" if organ == "auto" else organ, coordinates)
            for organ in organs
        )
        futures = [
            self._submit_job(partial(self._score_photo, photo_input), upload, disconnected)
            for upload, photo_input in zip(uploads, inputs, strict=True)
        ]
        # Wait for all jobs even if one fails: their request must count as active while they run.
        await asyncio.gather(*futures, return_exceptions=True)
        return [future.result() for future in futures]

    async def render_heat_map(self, upload: Upload, species: str, disconnected: Event) -> bytes:
        """Return a JPEG. If `species` is empty, the top candidate is used."""
        model = self.model
        if not supports_masks(model.encoder):  # then a heat map takes dozens of inferences
            model = Model(model.parts, CancellableEncoder(model.encoder, disconnected))

        def encode_heat_map(content: bytes) -> bytes:
            return encode_jpeg(model.heat_map(content, species or None), 85)

        return await self._submit_job(encode_heat_map, upload, disconnected)

    def _submit_job[T](
        self, job: Callable[[bytes], T], upload: Upload, disconnected: Event
    ) -> asyncio.Future[T]:
        """Schedule `job(upload.content)`, which is skipped if `disconnected` is set by then."""

        def run_job() -> T:
            require_connection(disconnected)
            try:
                width, height = open_image(upload.content).size
                if width * height > MAX_MEGAPIXELS * 10**6:
                    message = f"has over {MAX_MEGAPIXELS} megapixels. Send a smaller copy."
                    raise UploadError(upload, 413, f"{upload.name} {message}")
                return job(upload.content)
            except PhotoError as error:
                raise UploadError(upload, 400, f"Cannot read {upload.name}: {error}.") from None

        return asyncio.wrap_future(self.executor.submit(run_job))

    def _score_photo(self, photo_input: InferenceInput, content: bytes) -> ScoredInput:
        has_prior = bool(self.model.parts.calibration.geographic_prior)
        encoded = self.model.encoder.encode_bytes(content, read_coordinates=has_prior)
        if encoded.error:
            raise PhotoError(encoded.error)
        encoded.name = hash_content(content).hex()
        return next(self.predictor.score_batch([(encoded, photo_input)]))
