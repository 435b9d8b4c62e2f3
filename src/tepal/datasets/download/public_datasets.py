"""Download Flowers-102 and Pl@ntNet-300K from their publishers."""

import gzip
import hashlib
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

import httpx2
from tqdm import tqdm

from tepal.datasets.download.client import DownloadClient
from tepal.datasets.download.directory import DownloadDirectory
from tepal.datasets.download.hosts import LinkError
from tepal.datasets.records import PhotoRecord, Split
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.logging import logger

MAX_MEMBER_BYTES = 300 * 10**6


class RemoteFile(NamedTuple):
    base_url: str
    max_bytes: float  # applies to both the compressed and the extracted size
    md5: str


_OXFORD_URL = "https://www.robots.ox.ac.uk/~vgg/data/flowers/102/"
REMOTE_FILES = {
    "102flowers.tgz": RemoteFile(_OXFORD_URL, 5e8, "52808999861908f626f3c1f4e79d11fa"),
    "imagelabels.mat": RemoteFile(_OXFORD_URL, 1e6, "e0620be6f572b9609742df49c70aed4d"),
    "setid.mat": RemoteFile(_OXFORD_URL, 1e6, "a5357ecc9cb78c4bef273ce3793fc85c"),
    "plantnet_300K.zip": RemoteFile(
        "https://zenodo.org/record/5645731/files/", 4e10, "db27d149f2a6c304b887353c07021687"
    ),
}
# Only matching archive members are extracted, each to the path that the first group captures.
_FLOWERS_PATTERN = r"(jpg/image_[0-9]{5}\.jpg)"
_PLANTNET_PATTERN = r"(?:\w+/)?(images[/_](?:train|val|test)/\d+/\w+\.jpg|plantnet300K_\w+\.json)"


def fetch_flowers(directory: DownloadDirectory, client: DownloadClient, progress: bool) -> None:
    from scipy.io import loadmat

    # The archives have only class numbers. These are the names that torchvision also uses.
    class_names = Path(__file__).with_name("flowers102_classes.txt").read_text("utf-8").splitlines()
    labels, image_ids = (
        loadmat(_download_file(name, directory, client, progress), squeeze_me=True)
        for name in ("imagelabels.mat", "setid.mat")
    )
    _extract_archive("102flowers.tgz", _FLOWERS_PATTERN, directory, client, progress)
    keys_by_split: dict[Split, str] = {"train": "trnid", "val": "valid", "test": "tstid"}
    records = [
        PhotoRecord(
            Path(f"jpg/image_{image_id:05d}.jpg"),
            class_names[labels["labels"][image_id - 1] - 1],
            split,
            author="Oxford Flowers-102 (Nilsback and Zisserman, 2008)",
        )
        for split, key in keys_by_split.items()
        for image_id in image_ids[key].tolist()
    ]
    directory.write_records(records)


def fetch_plantnet(directory: DownloadDirectory, client: DownloadClient, progress: bool) -> None:
    """Extract the archive. It needs no table, since its metadata has the authors and licences."""
    _extract_archive("plantnet_300K.zip", _PLANTNET_PATTERN, directory, client, progress)


PUBLIC_DATASETS = {"flowers-102": fetch_flowers, "plantnet-300k": fetch_plantnet}


def _download_file(
    name: str, directory: DownloadDirectory, client: DownloadClient, progress: bool
) -> Path:
    """Return the path of the remote file `name`, resuming a partial download if there is one."""
    base_url, max_bytes, expected_md5 = REMOTE_FILES[name]
    url, path, part_path = base_url + name, directory.path / name, directory.path / f"{name}.part"
    if path.exists():
        return path
    part_path.touch()

    def write_body(response: httpx2.Response) -> None:
        if response.status_code == 416:  # the partial file is already complete
            return
        offset = part_path.stat().st_size if response.status_code == 206 else 0
        if offset and not response.headers.get("Content-Range", "").startswith(f"bytes {offset}-"):
            raise LinkError(f"the response's Content-Range does not start at byte {offset}")
        remaining_bytes = int(response.headers.get("Content-Length", 0))
        directory.require_free_space(offset + 2 * remaining_bytes)  # the archive and its content
        total = offset + remaining_bytes
        bar = tqdm(total=total, initial=offset, unit="B", unit_scale=True, disable=not progress)
        with bar, part_path.open("ab" if offset else "wb") as file:
            # Ranges count encoded bytes, and servers give a plain .tgz a Content-Encoding too.
            for chunk in client.iterate_chunks(response, max_bytes - offset, decode=False):
                bar.update(file.write(chunk))

    logger.info("Downloading %s.", url)
    try:
        client.request_url(url, write_body, lambda: {"Range": f"bytes={part_path.stat().st_size}-"})
    except LinkError as error:
        raise TepalError(f"Cannot download {url}: {error}. Run this again to resume.") from error
    if (md5 := _compute_md5(part_path)) != expected_md5:
        _remove_gzip_encoding(part_path, max_bytes)
        if _compute_md5(part_path) != expected_md5:
            part_path.unlink()
            raise TepalError(f"{url} has MD5 checksum {md5}, not {expected_md5}. Run this again.")
    return part_path.replace(path)


def _compute_md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _remove_gzip_encoding(path: Path, max_bytes: float) -> None:
    """Replace `path` by about `max_bytes` of its decompressed content at most, if it is gzip."""
    decoded_path = path.with_name(f"{path.name}.decoded")
    try:
        with suppress(gzip.BadGzipFile, EOFError, zlib.error):
            with gzip.open(path) as encoded_file, decoded_path.open("wb") as decoded_file:
                while decoded_file.tell() < max_bytes and (chunk := encoded_file.read(1 << 20)):
                    decoded_file.write(chunk)
            decoded_path.replace(path)
    finally:
        decoded_path.unlink(missing_ok=True)


def _extract_archive(
    name: str, pattern: str, directory: DownloadDirectory, client: DownloadClient, progress: bool
) -> None:
    """Download, extract and delete the archive `name`, unless an earlier run has done so."""
    if (marker_path := directory.path / f".{name}.unpacked").exists():
        return
    archive_path, byte_count = _download_file(name, directory, client, progress), 0
    logger.info("Unpacking %s.", name)
    try:
        for member_name, file in _iterate_members(archive_path):
            if match := re.fullmatch(pattern, member_name, re.ASCII):
                byte_count += len(content := file.read(MAX_MEMBER_BYTES))
                if byte_count > REMOTE_FILES[name].max_bytes or len(content) == MAX_MEMBER_BYTES:
                    raise ValueError(f"the size limit is exceeded at {member_name}")
                directory.write_file(match[1], content)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise TepalError(
            f"Cannot unpack {archive_path}: {summarize_error(error)}. Delete it and run this again."
        ) from error
    marker_path.touch()
    archive_path.unlink()


def _iterate_members(archive_path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield each member's name and byte stream, so that no link or device is ever created."""
    if archive_path.suffix == ".zip":
        with zipfile.ZipFile(archive_path) as zip_archive:
            for entry in zip_archive.infolist():
                with zip_archive.open(entry) as file:
                    yield entry.filename, file
    else:
        with tarfile.open(archive_path, "r|gz") as tar_archive:
            for member in tar_archive:
                if member.isfile() and (stream := tar_archive.extractfile(member)):
                    yield member.name, stream
