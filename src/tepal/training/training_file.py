"""The file in which a model stores its training set, so that `tepal.add` can refit it."""

import json

import numpy as np
from safetensors.numpy import load

from tepal.datasets.domains import normalize_organ
from tepal.datasets.grid import NO_CELL, get_cell_centre
from tepal.datasets.observation_hashes import format_hashed_name
from tepal.datasets.records import NO_FILE, PhotoRecord
from tepal.datasets.split_groups import encode_observations
from tepal.datasets.taxonomy.hierarchy import Taxonomy
from tepal.features.training_set import TrainingSet
from tepal.images.decoding import stack_hashes
from tepal.images.fingerprints import Fingerprints
from tepal.model.migrations import migrate_training_file
from tepal.utils.stored_files import StoredFile, Tensors


def encode_training_set(training_set: TrainingSet, *, store_cells: bool) -> StoredFile:
    """Return the file, with observation names hashed, and grid cells only if `store_cells`."""
    observations = encode_observations(training_set.records)
    cells = np.where(store_cells, training_set.grid_cells, NO_CELL)
    columns = training_set.labels, training_set.groups, observations, cells
    organs_json = json.dumps(list(map(normalize_organ, training_set.organs)))
    tensors: Tensors = {
        "vectors": training_set.vectors,
        "hashes": stack_hashes(training_set.file_hashes),
        "numbers": np.column_stack(columns).astype(np.int32),
        "organs": np.frombuffer(organs_json.encode(), np.uint8),
        "metadata_groups": training_set.metadata_groups.astype(np.int32),
        "observation_hashes": training_set.hash_observations(),
        "observation_salt": np.frombuffer(training_set.observation_salt, np.uint8),
        **training_set.fingerprints.to_tensors(),
    }
    return StoredFile.from_bytes(_serialize_tensors(tensors), stem="photos", suffix=".safetensors")


def _serialize_tensors(tensors: Tensors) -> bytes:
    """Return a safetensors file. The library's `save` holds it twice, 4 GB for 300,000 photos."""
    header, buffers, offset = {}, [], 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):  # aligned
        dtype, end = f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}", offset + tensor.nbytes
        header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": (offset, end)}
        buffers.append(np.ascontiguousarray(tensor).data)
        offset = end
    header_json = json.dumps(header).encode()
    header_json += b" " * (-len(header_json) % 8)
    return b"".join([len(header_json).to_bytes(8, "little"), header_json, *buffers])


def read_training_set(file: StoredFile, taxonomy: Taxonomy) -> TrainingSet:
    """Invert `encode_training_set`. The records have no paths."""
    tensors, records = load(migrate_training_file(file).read()), []
    organs = json.loads(tensors["organs"].tobytes())
    labels, groups, _, cells = tensors["numbers"].astype(np.intp).T
    species_fields = list(map(taxonomy.get_record_fields, range(len(taxonomy.species))))
    for label, cell, organ, observation_hash in zip(
        labels.tolist(), cells.tolist(), organs, tensors["observation_hashes"], strict=True
    ):
        latitude, longitude = (None, None) if cell == NO_CELL else get_cell_centre(cell)
        records.append(
            PhotoRecord(
                NO_FILE,
                organ=organ,
                observation=format_hashed_name(observation_hash.tobytes()),
                latitude=latitude,
                longitude=longitude,
                **species_fields[label],
            )
        )
    metadata_groups = tensors["metadata_groups"].astype(np.intp)
    return TrainingSet(
        records,
        [file_hash.tobytes() for file_hash in tensors["hashes"]],
        tensors["vectors"],
        groups,
        Fingerprints.from_tensors(tensors, len(records)),
        explicit_groups=metadata_groups,
        metadata_groups=metadata_groups,
        observation_salt=bytes(tensors["observation_salt"]),
    )
