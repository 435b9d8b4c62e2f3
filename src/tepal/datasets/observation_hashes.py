"""The hashes that a model stores instead of observation names, the IDs of individual plants."""

import hashlib
import json

from tepal.datasets.records import PhotoRecord
from tepal.datasets.split_groups import normalize_name

OBSERVATION_HASH_BYTES = 8
HASHED_NAME_PREFIX = "\0"  # no table has a name that starts with it
# Models before format 7 derived their salt from all their photos. It would be a trace of a removed
# photo, and their hashes cannot follow a renamed species.
OBSERVATION_SALT = b"tepal"


def hash_observation(record: PhotoRecord, salt: bytes) -> bytes:
    """Return the salted hash of the species and observation name, or zeros without a name."""
    if not record.observation:
        return bytes(OBSERVATION_HASH_BYTES)
    if record.observation.startswith(HASHED_NAME_PREFIX):
        return bytes.fromhex(record.observation.removeprefix(HASHED_NAME_PREFIX))
    name = normalize_name(record.observation)
    if salt != OBSERVATION_SALT:
        return _hash_key([record.species, name], salt)
    return _xor_hashes(_hash_key(["species", record.species]), _hash_key(["observation", name]))


def rename_hashed_species(observation_hash: bytes, old_species: str, new_species: str) -> bytes:
    """Return what `observation_hash`, made with `OBSERVATION_SALT`, would be for `new_species`."""
    if not any(observation_hash):
        return observation_hash
    old_hash, new_hash = (_hash_key(["species", name]) for name in (old_species, new_species))
    return _xor_hashes(observation_hash, _xor_hashes(old_hash, new_hash))


def _hash_key(key: list[str], salt: bytes = OBSERVATION_SALT) -> bytes:
    content = json.dumps(key).encode()
    return hashlib.blake2b(content, digest_size=OBSERVATION_HASH_BYTES, salt=salt).digest()


def _xor_hashes(first: bytes, second: bytes) -> bytes:
    return (int.from_bytes(first) ^ int.from_bytes(second)).to_bytes(OBSERVATION_HASH_BYTES)


def format_hashed_name(observation_hash: bytes) -> str:
    """Return the `PhotoRecord.observation` that `hash_observation` maps to `observation_hash`."""
    return HASHED_NAME_PREFIX + observation_hash.hex() if any(observation_hash) else ""
