"""Read a photo's keywords from its XMP and IPTC metadata, and from its XMP sidecar files."""

import os
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from PIL import ImageFile, IptcImagePlugin

from tepal.images.decoding import open_photo_file
from tepal.images.files import UNSUPPORTED_SUFFIXES
from tepal.utils.errors import PhotoError, summarize_error

type Keyword = tuple[str, ...]  # its ancestors from the root, and then the keyword itself

MAX_SIDECAR_BYTES = 10**7
_RDF_ITEM = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}li"
# The XMP properties that list keywords, and the separator between the levels of each. Some
# programs also write whole paths into the flat dc:subject.
_LEVEL_SEPARATORS = {
    "{http://purl.org/dc/elements/1.1/}subject": "|",
    "{http://ns.adobe.com/lightroom/1.0/}hierarchicalSubject": "|",
    "{http://www.digikam.org/ns/1.0/}TagsList": "/",
}
_IPTC_KEYWORDS = (2, 25)
_PNG_XMP_KEY = b"XML:com.adobe.xmp"


def read_keywords(photo: Path) -> list[Keyword]:
    """Return the distinct keywords of `photo` and of its sidecar files.

    Raise `PhotoError` if any of them is unreadable, as it could contradict the others.
    """
    keywords: list[Keyword] = []
    if photo.suffix.lower() not in UNSUPPORTED_SUFFIXES:
        with open_photo_file(photo) as image:
            keywords += _parse_xmp(_read_xmp_packet(photo, image), "its XMP metadata")
            keywords += _read_iptc_keywords(image)
    for sidecar in _find_sidecars(photo):
        try:
            if sidecar.stat().st_size > MAX_SIDECAR_BYTES:
                raise PhotoError(f"{sidecar.name} is over {MAX_SIDECAR_BYTES // 10**6} MB")
            keywords += _parse_xmp(sidecar.read_bytes(), sidecar.name)
        except OSError as error:
            raise PhotoError(f"{sidecar.name} is unreadable: {summarize_error(error)}") from error
    return list(dict.fromkeys(filter(None, keywords)))


def _find_sidecars(photo: Path) -> Iterator[Path]:
    """Yield photo.jpg.xmp, which digiKam and darktable write, and Lightroom's photo.xmp."""
    for base in (str(photo), os.path.splitext(photo)[0]):
        yield from map(Path, filter(os.path.isfile, (f"{base}.xmp", f"{base}.XMP")))


def _read_xmp_packet(photo: Path, image: ImageFile.ImageFile) -> bytes:
    if image.format == "PNG" and "xmp" not in image.info and _PNG_XMP_KEY in photo.read_bytes():
        image.load()  # Pillow reads the chunks after the pixel data only as it decodes
    packet = image.info.get("xmp") or b""
    return packet.encode() if isinstance(packet, str) else packet


def _parse_xmp(packet: bytes, description: str) -> list[Keyword]:
    if not (packet := packet.strip(b"\0 \t\r\n")):
        return []
    try:
        root = ElementTree.fromstring(packet)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise PhotoError(f"{description} is not valid XML: {summarize_error(error)}") from error
    keywords = []
    for tag, separator in _LEVEL_SEPARATORS.items():
        for element in root.iter(tag):
            items = list(element.iter(_RDF_ITEM)) or [element]
            keywords += [_split_levels(item.text or "", separator) for item in items]
    return keywords


def _read_iptc_keywords(image: ImageFile.ImageFile) -> list[Keyword]:
    values = (IptcImagePlugin.getiptcinfo(image) or {}).get(_IPTC_KEYWORDS) or []
    values = [values] if isinstance(values, bytes) else values
    return [_split_levels(_decode_iptc_text(value), "|") for value in values if value]


def _decode_iptc_text(value: bytes) -> str:
    """Decode UTF-8 even if it is undeclared, as is common. Older programs wrote Windows-1252."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.decode("cp1252", errors="replace")


def _split_levels(text: str, separator: str) -> Keyword:
    levels = (" ".join(level.strip("\0").split()) for level in text.split(separator))
    return tuple(filter(None, levels))
