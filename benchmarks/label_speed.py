"""Time reading labels from keywords, file names and pairs.

Usage: python benchmarks/label_speed.py NAMES.json [PHOTO_COUNT]
NAMES.json is Pl@ntNet-300K's file of species names.
"""

import io
import json
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from tepal.datasets.source import read_records

XMP = (
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description>'
    '<subject xmlns="http://purl.org/dc/elements/1.1/"><rdf:Bag><rdf:li>{}</rdf:li>'
    "<rdf:li>Summer holidays</rdf:li></rdf:Bag></subject></rdf:Description></rdf:RDF>"
)


def encode_photo(name: str) -> bytes:
    buffer = io.BytesIO()
    Image.new("RGB", (16, 16)).save(buffer, "JPEG", xmp=XMP.format(name).encode())
    return buffer.getvalue()


def main(names_file: str, photo_count: str = "20000") -> None:
    names = sorted({*json.loads(Path(names_file).read_bytes()).values()})
    names = [name.replace("_", " ") for name in names]
    contents = {name: encode_photo(name) for name in names}
    with tempfile.TemporaryDirectory() as directory:
        expected = {}
        for index in range(int(photo_count)):
            name = names[index % len(names)]
            path = Path(directory, f"{name.replace(' ', '_')}_{index:06}.jpg")
            path.write_bytes(contents[name])
            expected[path] = name.replace(" x ", " × ")
        for source, labels in (directory, "keywords"), (directory, "filename"), (expected, None):
            start = time.process_time()
            records = read_records(source, labels=labels)
            seconds = time.process_time() - start
            read_names = {r.species for r in records if r.species == expected[r.path]}
            wrong_names = {r.species for r in records} - read_names - {""}
            print(
                f"{labels or 'pairs'}: {seconds:.2f} s, {len(read_names)} of {len(names)} names "
                f"read, {len(wrong_names)} misread"
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
