"""Parse and run the examples in the manual.

An example is an `sh` or `python` code block. A `text` block directly after it holds its standard
output, with `...` as the last line if it is truncated. A `toml` block whose first line is
`# NAME.toml` is written to that file. Each page runs in its own copy of the example directory.

To rewrite the outputs from the real photos and the fast backbone:

    python tests/manual.py DATA/wild/look-alikes/labels.csv docs/PAGE.md...
"""

import csv
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager, redirect_stdout
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

import tepal
from tepal.backbones.registry import DEFAULT_BACKBONE
from tepal.cli.app import app

# Commands that are not run, and the reason. Their `tepal` arguments are still parsed.
SKIPPED_COMMANDS = {
    r"^(make|pip|python3\.14|\.) ": "installs Tepal, as CI does",
    r"^tepal fetch (?!.*--allow-private)": "needs the internet",
    r"--app flora$": "downloads a runtime; offline-app.md runs it with `--examples`",
    r"plantnet_300K": "needs a 32 GB download, and days on a GPU",
    r"--weights ": "needs a checkpoint of the real backbone",
    r"--host 0\.0\.0\.0": "listens on every network interface",
    r"^torchrun ": "needs several GPUs",
}
DEFAULT_SERVER_URL = "http://127.0.0.1:8000/"
DEFAULT_REVIEW_URL = "http://127.0.0.1:8001/"
TRUNCATION_MARKER = "..."
NEW_SPECIES, BACKGROUND_SPECIES = "Rhus aromatica", "Chlorophytum comosum"
CODE_BLOCK = re.compile(
    r"^```(?P<language>sh|python|toml)\n(?P<code>.*?)^```\n(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.DOTALL | re.MULTILINE,
)


class Example(NamedTuple):
    language: str
    code: str
    output: str | None
    output_span: tuple[int, int]


def parse_examples(markdown: str) -> list[Example]:
    return [
        Example(*match.group("language", "code", "output"), match.span("output"))
        for match in CODE_BLOCK.finditer(markdown)
    ]


def split_commands(script: str) -> list[str]:
    """Return the commands of a shell `script`, without comments."""
    return [re.sub(r"\s+#.*", "", command) for command in re.split(r"\n| && ", script.strip("\n"))]


def is_skipped(command: str) -> bool:
    return any(re.search(pattern, command) for pattern in SKIPPED_COMMANDS)


def truncate_output(output: str, documented_output: str) -> str:
    """Truncate `output` at the line where `documented_output` has the truncation marker."""
    documented_lines, lines = documented_output.splitlines(), output.splitlines()
    if documented_lines[-1:] == [TRUNCATION_MARKER] and len(lines) >= len(documented_lines):
        lines = [*lines[: len(documented_lines) - 1], TRUNCATION_MARKER]
    return "".join(f"{line.rstrip()}\n" for line in lines)


def create_example_directory(
    directory: Path, photo_paths: dict[tuple[str, str], list[Path]]
) -> None:
    """Create the files that the manual names. `photo_paths` is keyed by (species, split)."""
    source_paths = {
        "oak-1.jpg": photo_paths["Quercus ilicifolia", "test"][1],
        "oak-2.jpg": photo_paths["Quercus ilicifolia", "test"][3],
        "spider-plant.jpg": photo_paths[BACKGROUND_SPECIES, "train"][1],
        "new-photos/1.jpg": photo_paths["Sambucus canadensis", "test"][0],
        "new-photos/2.jpg": photo_paths["Toxicodendron radicans", "test"][3],
        "new-photos/3.jpg": photo_paths[BACKGROUND_SPECIES, "train"][1],
    }
    for (species, split), paths in photo_paths.items():
        parent = {NEW_SPECIES: "more-photos", BACKGROUND_SPECIES: "other-plants"}.get(species)
        if parent and split == "test":
            continue
        parent = parent or {"train": "photos", "test": "test-photos"}[split]
        for number, path in enumerate(paths, start=1):
            source_paths[f"{parent}/{species}/{number}.jpg"] = path
    for name, path in source_paths.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, directory / name)
    create_card(directory / "card", photo_paths)
    (directory / "rare.txt").write_text("Quercus ilicifolia\n")
    (directory / "flora.txt").write_text("Acer negundo\nQuercus ilicifolia\n")
    (directory / "plants.csv").write_text("path,observation\noak-1.jpg,tree 1\noak-2.jpg,tree 1\n")


def create_card(directory: Path, photo_paths: dict[tuple[str, str], list[Path]]) -> None:
    """Write three geotagged photos of each of four plants, which are 10 minutes apart."""
    directory.mkdir()
    names = "Acer negundo", "Quercus ilicifolia", NEW_SPECIES, "Sambucus canadensis"
    for plant, species in enumerate(names):
        for view, path in enumerate(photo_paths[species, "test"][:3]):
            exif = Image.Exif()
            exif.get_ifd(IFD.Exif)[Base.DateTimeOriginal] = f"2026:06:14 09:{plant}0:0{4 * view}"
            exif.get_ifd(IFD.Exif)[Base.OffsetTimeOriginal] = "-04:00"
            tags = exif.get_ifd(IFD.GPSInfo)
            tags[GPS.GPSLatitudeRef], tags[GPS.GPSLatitude] = "N", (41, 44, 4 * plant)
            tags[GPS.GPSLongitudeRef], tags[GPS.GPSLongitude] = "W", (74, 14, 0)
            Image.open(path).convert("RGB").save(directory / f"IMG_{plant}{view}.jpg", exif=exif)


class QuietRequestHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def serve_linked_photos(table_path: Path) -> Iterator[None]:
    """Serve the working directory on loopback, and write a table that links to two photos."""
    with ThreadingHTTPServer(("127.0.0.1", 0), QuietRequestHandler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        rows = [f"{url}/oak-{number}.jpg,Quercus ilicifolia\n" for number in (1, 2)]
        table_path.write_text("".join(["url,species\n", *rows]))
        try:
            yield
        finally:
            server.shutdown()


class ExampleRunner(ExitStack):
    """Run one page's examples in `directory`, starting with a trained `model`.

    `backbone` replaces the one that `--quality` would select.
    """

    def __init__(self, directory: Path, backbone: Path | str) -> None:
        super().__init__()
        tepal.train(directory / "photos", backbone=backbone).save(directory / "model")
        self.backbone = backbone
        self.server_url: str | None = None
        self.enter_context(chdir(directory))
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.enter_context(patch.dict(os.environ, PATH=search_path, no_proxy="127.0.0.1"))
        self.enter_context(patch.object(tepal, "train", partial(tepal.train, backbone=backbone)))
        paths = sorted(Path("photos").glob("*/[1-4].jpg"))
        self.namespace = {  # the inputs of the scikit-learn pipeline in fisher.md
            "paths": paths,
            "labels": [path.parent.name for path in paths],
            "new_paths": ["oak-1.jpg", "oak-2.jpg"],
        }

    def run_example(self, example: Example) -> str:
        """Run `example`, and return its standard output with a fixed working directory."""
        with redirect_stdout(io.StringIO()) as stdout:
            if example.language == "python":
                exec(example.code, self.namespace)
            elif example.language == "toml":
                Path(example.code.split()[1]).write_text(example.code, encoding="utf-8")
            else:
                for command in split_commands(example.code):
                    if not is_skipped(command):
                        self.run_command(command)
        return stdout.getvalue().replace(str(Path.cwd()), "/home/user")

    def run_command(self, command: str) -> None:
        program, *arguments = shlex.split(command)
        if program != "tepal":
            self.run_shell_command(command)
        elif arguments[0] == "serve":
            self.start_server(arguments, DEFAULT_SERVER_URL)
        elif arguments[0] == "review":
            if not Path(arguments[1]).exists():  # review.md begins with a survey
                tepal.survey("model", "new-photos", arguments[1]).close()
            self.start_server(arguments, DEFAULT_REVIEW_URL)
        elif ">" in arguments:
            with open(arguments[-1], "w", encoding="utf-8") as file, redirect_stdout(file):
                self.run_tepal(arguments[:-2])
        else:
            self.run_tepal(arguments)

    def run_shell_command(self, command: str) -> None:
        if DEFAULT_SERVER_URL in command:
            assert self.server_url, f"No `tepal serve` precedes {command!r}."
            command = command.replace(DEFAULT_SERVER_URL, self.server_url)
        print(subprocess.check_output(command, shell=True, encoding="utf-8"), end="")

    def run_tepal(self, arguments: list[str]) -> None:
        if arguments[0] == "fetch":
            self.enter_context(serve_linked_photos(Path(arguments[1])))
        uses_backbone = arguments[0] in ("train", "check", "compare") and "fisher" not in arguments
        if uses_backbone:
            arguments = [*arguments, "--backbone", str(self.backbone)]
        assert app(arguments, standalone_mode=False) is None

    def start_server(self, arguments: list[str], default_url: str) -> None:
        """Start a server on a free port, and print its first line with `default_url`."""
        command = [sys.executable, "-m", "tepal", *arguments, "--port", "0"]
        server = self.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.callback(server.terminate)
        first_line = server.stdout.readline()
        [self.server_url] = re.findall(r"http://127\.0\.0\.1:\d+/", first_line)
        print(first_line.replace(self.server_url, default_url), end="")


def update_outputs(table_path: Path, pages: list[Path]) -> None:
    """Rewrite each output block of `pages`, using the photos that `table_path` lists."""
    photo_paths = defaultdict(list)
    with table_path.open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            photo_paths[row["species"], row["split"]].append(table_path.parent / row["path"])
    for page in pages:
        markdown = page.read_text(encoding="utf-8")
        examples = parse_examples(markdown)
        with (
            tempfile.TemporaryDirectory() as directory,
            patch.dict(os.environ, TEPAL_PRIVATE_INDEX=f"{directory}/private-index"),
        ):
            create_example_directory(Path(directory), photo_paths)
            if page.name == "check.md":  # it shows two wrong labels
                for number, species in enumerate(("Acer negundo", "Toxicodendron radicans"), 1):
                    path = Path(directory, f"test-photos/Sansevieria trifasciata/{number}.jpg")
                    path.replace(Path(directory, "photos", species, "1.jpg"))
            with ExampleRunner(Path(directory), DEFAULT_BACKBONE) as runner:
                outputs = [runner.run_example(example) for example in examples]
        for example, output in reversed(list(zip(examples, outputs, strict=True))):
            if example.output is not None:
                start, end = example.output_span
                output = truncate_output(output, example.output)
                markdown = markdown[:start] + output + markdown[end:]
        page.write_text(markdown, encoding="utf-8")


if __name__ == "__main__":
    update_outputs(Path(sys.argv[1]), [Path(name) for name in sys.argv[2:]])
