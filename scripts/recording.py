"""Run Tepal's command line in this process and write its outputs as normalised text files."""

import hashlib
import io
import json
import re
import runpy
import sys
import tempfile
import traceback
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
from safetensors.numpy import load_file

TEXT_SUFFIXES = {".csv", ".html", ".json", ".txt"}


class CommandResult(NamedTuple):
    command: str
    exit_code: int | str
    stdout: str
    stderr: str


def hash_bytes(content: bytes) -> str:
    return f"{len(content)} bytes, sha256 {hashlib.sha256(content).hexdigest()[:16]}"


def describe_array(array: np.ndarray) -> str:
    """Return the dtype, shape and hash, and a norm that shows the size of a difference."""
    norm = np.linalg.norm(array.astype(float))
    return f"{array.dtype} {array.shape}, {hash_bytes(array.tobytes())}, norm {norm:.6g}"


def indent_json(text: str, *, sort_keys: bool = False) -> str:
    """Return `text` with one value on each line if it is JSON, and otherwise unchanged."""
    with suppress(ValueError):
        return json.dumps(json.loads(text), indent=1, ensure_ascii=False, sort_keys=sort_keys)
    return text


def normalize_text(text: str) -> str:
    """Drop progress bars, mask temporary paths and file name hashes, and hash embedded images."""
    text = re.sub(r"\r[^\r\n]*/s\b[^\r\n]*(\r *\r|\n)?", "", text)
    text = text.replace(str(Path.cwd()), "WORKING_DIRECTORY")
    text = re.sub(re.escape(tempfile.gettempdir()) + r"/tmp\w+", "TEMPORARY_DIRECTORY", text)
    text = re.sub(r"-[0-9a-f]{16}(?=\.(safetensors|onnx))", "-HASH", text)
    return re.sub(r"(?<=;base64,)[\w+/=]+", lambda match: hash_bytes(match[0].encode()), text)


def run_tepal(command: str) -> CommandResult:
    """Run `python -m tepal COMMAND` in this process and capture its output.

    `command` is split on whitespace. An uncaught exception gives the exit code "exception".
    """
    exit_code: int | str = 0
    stdout, stderr = io.StringIO(), io.StringIO()
    arguments = patch.object(sys, "argv", ["tepal", *command.split()])
    with arguments, redirect_stdout(stdout), redirect_stderr(stderr):
        try:
            runpy.run_module("tepal", run_name="__main__")
        except SystemExit as system_exit:
            exit_code = system_exit.code or 0
        except Exception:
            exit_code = "exception"
            traceback.print_exc()
    return CommandResult(command, exit_code, stdout.getvalue(), stderr.getvalue())


class Recorder:
    """Writes the records of one scenario to `output_directory`, replacing earlier ones."""

    def __init__(self, output_directory: Path) -> None:
        self.output_directory = output_directory
        output_directory.mkdir(parents=True, exist_ok=True)
        for path in output_directory.glob("*.record"):
            path.unlink()

    def write_text(self, name: str, text: str) -> None:
        """Write `text` to NAME.record. Empty text writes no file."""
        if text:
            path = self.output_directory / f"{name}.record"
            path.write_text(normalize_text(text).rstrip("\n") + "\n", encoding="utf-8")

    def write_arrays(self, name: str, arrays: dict[str, np.ndarray]) -> None:
        lines = [f"{key}: {describe_array(array)}" for key, array in sorted(arrays.items())]
        self.write_text(name, "\n".join(lines))

    def run_command(self, name: str, command: str) -> None:
        self.write_result(name, run_tepal(command))

    def write_result(self, name: str, result: CommandResult) -> None:
        """Record the exit code, stdout and stderr of a command in separate files."""
        command, exit_code, stdout, stderr = result
        if "--json" in command:
            stdout = "\n".join(map(indent_json, stdout.splitlines()))
        self.write_text(f"{name}.exit-code", f"tepal {command}\n{exit_code}")
        self.write_text(f"{name}.stdout", stdout)
        self.write_text(f"{name}.stderr", stderr)

    def write_directory(self, directory: str) -> None:
        """Record each file in `directory` as its text, its arrays or its hash."""
        hashes = []
        for path in sorted(filter(Path.is_file, Path(directory).rglob("*"))):
            name = normalize_text(path.as_posix()).replace("/", ".")
            if path.suffix == ".safetensors":
                self.write_arrays(name, load_file(path))
            elif path.suffix in TEXT_SUFFIXES:
                text = indent_json(path.read_text(encoding="utf-8"), sort_keys=True)
                self.write_text(name, text.replace("><", ">\n<"))
            elif "tfevents" in path.name:  # contains timestamps
                hashes.append(name)
            else:
                hashes.append(f"{name}: {hash_bytes(path.read_bytes())}")
        self.write_text(f"{directory}.binary-files", "\n".join(hashes))
