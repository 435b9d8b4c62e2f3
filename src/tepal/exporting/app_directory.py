"""Assemble the static app's files, and write them in place of an earlier app.

Data files are named after their checksums, so that a new model overwrites none that is in use.
"""

import json
import re
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from tepal.exporting.app_data import Json
from tepal.exporting.web_runtime import WebRuntime, compute_integrity
from tepal.utils.directories import lock_directory, write_directory
from tepal.utils.errors import TepalError, summarize_error
from tepal.utils.outputs import check_output_path, list_file_names
from tepal.utils.stored_files import StoredFile, compute_digest, is_stored_name

MANIFEST_NAME, FORMAT_NAME = "tepal-app.json", "tepal-app"
PAGE_NAME, DESCRIPTION_NAME, SERVICE_WORKER_NAME = "index.html", "model.json", "service-worker.js"
RUNTIME_SCRIPT_NAME = "onnxruntime.js"  # some hosts lack a media type for .mjs
PART_BYTES = 4 * 2**20  # below hosts' file size limits; an interrupted download repeats one part
_DATA_FILE_NAME = re.compile(r"(runtime|encoder|head|signatures|pictures)-[0-9a-f]{16}\.(bin|wasm)")


def assemble_files(
    description: Json, data: dict[str, bytes], runtime: WebRuntime
) -> dict[str, bytes]:
    """Return the app's files by name, each after those that it refers to.

    `description` becomes model.json, with an `id` and the list of the parts of each of `data`.
    """
    parts_by_stem = {
        stem: [
            StoredFile.from_bytes(content[start : start + PART_BYTES], stem=stem, suffix=".bin")
            for start in range(0, len(content), PART_BYTES)
        ]
        for stem, content in data.items()
    }
    description = description | {"id": _compute_model_id(description, parts_by_stem)}
    # It stays whole, because hosts compress it by its media type.
    parts_by_stem["runtime"] = [
        StoredFile.from_bytes(runtime.binary, stem="runtime", suffix=".wasm")
    ]
    description["files"] = {
        stem: [_describe_file(part.name, part.read()) for part in parts]
        for stem, parts in parts_by_stem.items()
    }
    contents = {part.name: part.read() for parts in parts_by_stem.values() for part in parts}
    contents |= {RUNTIME_SCRIPT_NAME: runtime.script, **_read_source_files()}
    service_worker = contents.pop(SERVICE_WORKER_NAME)
    contents[DESCRIPTION_NAME] = json.dumps(description, separators=(",", ":")).encode()
    file_list = json.dumps([_describe_file(*item) for item in contents.items()])
    page_marker = f'<meta name="tepal-page" content="{compute_integrity(contents[PAGE_NAME])}">\n'
    contents[PAGE_NAME] = contents[PAGE_NAME].replace(b"</head>", f"{page_marker}</head>".encode())
    contents[SERVICE_WORKER_NAME] = service_worker.replace(b"[]", file_list.encode(), 1)
    return contents


def check_app_output(directory: Path) -> None:
    """Raise `TepalError` if `directory` is not writable, or has content but no earlier app."""
    check_output_path(directory, kind="app", is_directory=True, is_replaceable=_is_app)


def write_app(directory: Path, contents: dict[str, bytes]) -> None:
    """Write `contents`, and delete the other files of an earlier app. Unrelated files remain."""
    with lock_directory(directory):
        check_app_output(directory)
        previous_names = _read_file_names(directory)
        write_directory(
            directory,
            manifest_name=MANIFEST_NAME,
            manifest={"format": FORMAT_NAME, "files": list(contents)},
            files=[StoredFile(*item) for item in contents.items()],
        )
        try:
            for name in list_file_names(directory) - contents.keys():
                if name in previous_names or _DATA_FILE_NAME.fullmatch(name):
                    (directory / name).unlink()
        except OSError as error:
            raise TepalError(f"Cannot write {directory}: {summarize_error(error)}.") from error


def _compute_model_id(description: Json, parts_by_stem: dict[str, list[StoredFile]]) -> str:
    """Hash only what determines an answer: the app marks answers with another id as outdated."""
    taxa = [(entry["name"], entry["genus"], entry["family"]) for entry in description["species"]]
    stems = "encoder", "head", "signatures"
    part_names = [part.name for stem in stems for part in parts_by_stem[stem]]
    inputs = [taxa, description["policy"], description["exemplars"], part_names]
    return compute_digest(json.dumps(inputs).encode())


def _describe_file(name: str, content: bytes) -> Json:
    return {"name": name, "integrity": compute_integrity(content), "size": len(content)}


def _read_source_files() -> dict[str, bytes]:
    """Return the UI's files and the device's. Its backend.js replaces the server's."""
    ui_directory = files("tepal") / "web" / "app"
    return {
        path.name: path.read_bytes()
        for directory in (ui_directory, ui_directory / "device")
        for path in sorted(directory.iterdir(), key=str)
        if path.is_file() and not path.name.startswith(".")
    }


def _read_file_names(directory: Path) -> set[str]:
    """Return the names that the manifest of the app in `directory` lists, if there is one."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
        if manifest["format"] == FORMAT_NAME:
            return set(manifest["files"])
    return set()


def _is_app(directory: Path) -> bool:
    """Return whether `directory` has a manifest, or only the files of an interrupted export."""
    names = list_file_names(directory)
    if any(map(is_stored_name, names)):  # `write_directory` would delete a model's files
        return False
    other_names = {name for name in names if not _DATA_FILE_NAME.fullmatch(name)}
    app_names = {DESCRIPTION_NAME, RUNTIME_SCRIPT_NAME, *_read_source_files()}
    return bool(_read_file_names(directory)) or (other_names < names and other_names <= app_names)
