"""Download ONNX Runtime Web from its npm package, which is pinned and cached."""

import base64
import hashlib
import io
import os
import re
import tarfile
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from tepal.datasets.download.client import DownloadClient
from tepal.datasets.download.hosts import LinkError
from tepal.utils.cache import get_cache_directory
from tepal.utils.directories import write_files
from tepal.utils.errors import TepalError
from tepal.utils.logging import logger

PACKAGE_NAME = "onnxruntime-web"
ARCHIVE_NAME = f"{PACKAGE_NAME}-1.31.1.tgz"
# From `npm view onnxruntime-web dist.integrity`.
ARCHIVE_INTEGRITY = (
    "sha512-5GeH+bWQ+HxM10z7erGlsWqryrwMbSvm/1tkIsKTT48g"
    "0fI19VXVVC435t4t7VsPdSQeS7NmuZPXrQ73k82URw=="
)
MAX_ARCHIVE_BYTES = 10**8
DEFAULT_REGISTRY = "https://registry.npmjs.org"
# The plain WebAssembly build. The others are twice as large, and add GPU support.
SCRIPT_MEMBER = "package/dist/ort.wasm.bundle.min.mjs"
BINARY_MEMBER = "package/dist/ort-wasm-simd-threaded.wasm"


class WebRuntime(NamedTuple):
    script: bytes
    binary: bytes


def compute_integrity(content: bytes, algorithm: str = "sha256") -> str:
    """Return the checksum of `content` in the Subresource Integrity format."""
    return f"{algorithm}-{base64.b64encode(hashlib.new(algorithm, content).digest()).decode()}"


def load_web_runtime() -> WebRuntime:
    """Return the runtime's files, from the cache or else from the npm registry."""
    path, archive = get_cache_directory() / "npm" / ARCHIVE_NAME, b""
    with suppress(OSError):
        archive = path.read_bytes()
    if compute_integrity(archive, "sha512") != ARCHIVE_INTEGRITY:
        archive = _download_archive(path)
        write_files(path.parent, {path.name: archive})
    contents = {}
    with tarfile.open(fileobj=io.BytesIO(archive)) as package:
        for member in package:  # in order, because a backward seek decompresses from the start
            if member.name in (SCRIPT_MEMBER, BINARY_MEMBER) and (
                file := package.extractfile(member)
            ):
                contents[member.name] = file.read()
    return WebRuntime(contents[SCRIPT_MEMBER], contents[BINARY_MEMBER])


def get_registry_url() -> str:
    """Return npm's `registry` setting, from the environment or the user's .npmrc."""
    environment = {name.lower(): value for name, value in os.environ.items()}
    urls = [environment.get("npm_config_registry")]
    with suppress(OSError):
        config_path = Path(environment.get("npm_config_userconfig") or "~/.npmrc").expanduser()
        config_text = os.path.expandvars(config_path.read_text(errors="replace"))
        urls += reversed(re.findall(r"""^\s*registry\s*=\s*["']?([^\s"']+)""", config_text, re.M))
    return next(filter(None, urls), DEFAULT_REGISTRY).rstrip("/")


def _download_archive(cache_path: Path) -> bytes:
    url = f"{get_registry_url()}/{PACKAGE_NAME}/-/{ARCHIVE_NAME}"
    logger.info("Downloading %s, which is needed once.", ARCHIVE_NAME)
    try:
        with closing(DownloadClient(allow_private=False, trusted_url=url)) as client:
            archive = client.read_url(url, MAX_ARCHIVE_BYTES)
        if compute_integrity(archive, "sha512") != ARCHIVE_INTEGRITY:
            raise LinkError("it does not have the expected checksum")
    except LinkError as error:
        public_url = re.sub(r"//[^/]*@", "//", url)  # without a password
        raise TepalError(
            f"Cannot download {public_url}: {error}. Check the network and npm's registry setting, "
            f"or put the file at {cache_path}."
        ) from error
    return archive
