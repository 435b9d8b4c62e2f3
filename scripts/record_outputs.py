"""Record Tepal's outputs on small seeded inputs, to check that a refactoring changes none.

Run it before and after the change on one machine, then `diff -r BEFORE AFTER`. It uses only the
command line and the documented Python API. With TEPAL_DATA set, `sources` also reads ../cases.
"""

import argparse
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

# Rounding depends on the thread count, which the libraries read when they are imported.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")
os.environ.update(COLUMNS="80", CUDA_VISIBLE_DEVICES="", TEPAL_KEY="", ORT_DISABLE_TELEMETRY="1")

import numpy as np
from PIL import Image
from recording import CommandResult, Recorder, hash_bytes, indent_json, run_tepal

import tepal

REPOSITORY = Path(__file__).resolve().parents[1]
# Each Quercus has two subclasses, as their colours are swapped between the two shapes.
# The Acer species differ only in their coordinates.
SPECIES_BY_SHAPE = {
    "lance leaf": [("Salix alba", "Salicaceae")],
    "lobed leaf": [("Quercus robur", "Fagaceae"), ("Quercus rubra", "Fagaceae")],
    "round leaf": [("Quercus rubra", "Fagaceae"), ("Quercus robur", "Fagaceae")],
    "star leaf": [("Acer rubrum", "Sapindaceae"), ("Acer campestre", "Sapindaceae")],
    "toothed leaf": [("Fagus sylvatica", "Fagaceae")],
}
FISHER_CONFIG = "size = 64\npatches = [16]\npca_width = 12\nlatent_width = 8\ngaussians = 4\n"
FISHER_CONFIG += "samples = 3000\n"
FGDCC_CONFIG = "epochs = 2\nbatch = 16\n"
FORCED_FGDCC_CONFIG = FGDCC_CONFIG + "keep_better = false\ncluster_every = 1\n"
TEXT_INPUTS = {
    "fisher.toml": FISHER_CONFIG,
    "descriptors.toml": FISHER_CONFIG + 'descriptors = ["opponent-sift:2", "colour:pca"]',
    "fgdcc.toml": FGDCC_CONFIG,
    "forced.toml": FORCED_FGDCC_CONFIG,
    "autoencoder.toml": FORCED_FGDCC_CONFIG + 'reduction = "autoencoder"',
    "silhouette.toml": FORCED_FGDCC_CONFIG + 'k_by = "silhouette"',
    "unknown-key.toml": "epoch = 2",
    "bad-value.toml": "epochs = -1",
    "flora.txt": "Acer rubrum L.\nSalix alba\nBellis perennis",
    "no-species.csv": "path,comment\na.jpg,b",
    "corrupt.jpg": "not an image",
}
TINY_VIT_ARGUMENTS, FGDCC = "--backbone tiny", "leaves --backbone tiny --method fgdcc"
TRAIN_ARGUMENTS = {
    "frozen": "labels.csv --background other --precision 0.8",
    "frozen-directory": f"leaves {TINY_VIT_ARGUMENTS} --examples --seed 1 --float32",
    "frozen-table": f"labels.csv {TINY_VIT_ARGUMENTS} --split-by observer",
    "frozen-no-subclasses": f"labels.csv {TINY_VIT_ARGUMENTS} --subclasses off --no-examples",
    "frozen-domains": f"labels.csv {TINY_VIT_ARGUMENTS} --preset run3",
    "fisher": "labels.csv --method fisher --config descriptors.toml",
    "fisher-domains": "labels.csv --method fisher --preset run2 --config fisher.toml",
    "fgdcc": f"{FGDCC} --config fgdcc.toml",
    "fgdcc-forced": f"labels.csv {TINY_VIT_ARGUMENTS} --method fgdcc --config forced.toml",
    "fgdcc-paper": f"{FGDCC} --preset paper --config fgdcc.toml",
    "fgdcc-autoencoder": f"{FGDCC} --config autoencoder.toml",
    "fgdcc-silhouette": f"{FGDCC} --config silhouette.toml",
}
# Commands by scenario. {NAME} is the model of TRAIN_ARGUMENTS[NAME], trained on first use.
COMMANDS = {
    "identify": {
        "text": "identify {frozen} queries corrupt.jpg",
        "csv": "identify {frozen} queries --csv --top 2 --coverage 0.9 --why",
        "json": "identify {frozen} queries --json --coverage 0.9 --why",
        "together": "identify {frozen} queries/star.png queries/lance.png --together --json",
        "checklist": "identify {frozen} queries --checklist flora.txt --json",
        "location": "identify {frozen} queries --at 45.5,-73.5 --json",
        "precision": "identify {frozen} queries --precision 0.6 --json",
        "no-reject": "identify {frozen} queries --no-reject --run-file",
        "pictures": "identify {frozen} queries/star.png --why --pictures output",
        "table": "identify {frozen-table} labels.csv --csv",
    },
    "evaluate": {
        "text": "evaluate {frozen} labels.csv --coverage 0.9 --report output",
        "json": "evaluate {frozen} labels.csv --coverage 0.9 --k 2 --json",
        "overlap": "evaluate {frozen-table} new.csv --json",
    },
    "add": {"add": "add {frozen} new.csv -o output", "identify": "identify output queries --json"},
    "check": {
        "text": f"check faulty.csv {TINY_VIT_ARGUMENTS}",
        "json": f"check faulty.csv {TINY_VIT_ARGUMENTS} --json",
        "quick": "check faulty.csv --quick --split-by observer --json",
    },
    "compare": {
        name: f"compare labels.csv frozen plain paper {TINY_VIT_ARGUMENTS} "
        f"--config fgdcc.toml --seeds 2 {option}"
        for name, option in [("text", ""), ("json", "--json")]
    },
    "help": {"version": "--version", "tepal": "--help"}
    | {
        name: f"{name} --help"
        for name in "train add identify evaluate check compare fetch serve export".split()
    },
    "errors": {
        "missing-source": "train missing -o output",
        "missing-option": "train leaves",
        "missing-column": "train no-species.csv -o output",
        "unknown-column": "train labels.csv -o output --column path=Foto",
        "one-species": f"train other -o output {TINY_VIT_ARGUMENTS}",
        "occupied-output": f"train leaves -o queries {TINY_VIT_ARGUMENTS}",
        "unknown-method": "train leaves -o output --method other",
        "wrong-preset": "train leaves -o output --preset paper",
        "unknown-key": f"train {FGDCC} -o output --config unknown-key.toml",
        "bad-value": f"train {FGDCC} -o output --config bad-value.toml",
        "bad-precision": f"train leaves -o output {TINY_VIT_ARGUMENTS} --precision 2",
        "not-a-model": "identify leaves queries",
        "missing-photo": "identify {frozen-table} missing.jpg",
        "corrupt-photo": "identify {frozen-table} corrupt.jpg",
        "bad-location": "identify {frozen-table} queries --at 100,200",
        "two-formats": "identify {frozen-table} queries --json --csv",
        "unknown-variant": "compare leaves other",
    },
}


def create_photos() -> None:
    """Create the photo directories and tables in the working directory."""
    subprocess.run([sys.executable, REPOSITORY / "examples/leaves.py", "leaves"], check=True)
    for directory in "queries", "photos", "other/Trifolium repens":
        Path(directory).mkdir(parents=True)
    clover_paths = sorted(Path("leaves/train/clover leaf").iterdir())
    for index, path in enumerate(clover_paths * 2):
        Image.open(path).rotate(15 * index).save(f"other/Trifolium repens/{index}.jpg")
    Image.open("leaves/test/clover leaf/0.jpg").save("queries/clover.png")
    rng = np.random.default_rng(0)
    rows: list[dict[str, object]] = []
    for path in sorted(Path("leaves").glob("*/*/*.jpg")):
        split, shape, number = *path.parts[1:3], int(path.stem)
        for index, (species, family) in enumerate(SPECIES_BY_SHAPE.get(shape, [])):
            # Noise and rotation make the classes overlap, and keep both Acer photos distinct.
            pixels = np.rot90(Image.open(path).resize((96, 96)), index)
            pixels = pixels + rng.normal(0, 12, 3) + rng.normal(0, 12, pixels.shape)
            pixels[..., 2] -= 40 * index * species.startswith("Quercus")
            photo = f"photos/{len(rows)}.jpg"
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(photo)
            if (split, number, index) == ("test", 0, 0):
                Image.open(photo).save(f"queries/{shape.split()[0]}.png")
            row: dict[str, object] = {"path": photo, "species": species}
            row |= {"genus": species.split()[0], "family": family}
            row |= {"split": split, "organ": ("leaf", "flower", "sheet")[number % 3]}
            row |= {"observation": f"{split}-{shape}-{index}-{number // 2}"}
            row |= {"latitude": 45.5, "longitude": -73.5 if species == "Acer rubrum" else 2.5}
            row |= {"observer": f"observer {number // 2}", "author": "Ann"}
            rows.append(row | {"licence": "CC BY 4.0" if number % 2 else ""})
    new_rows: list[dict[str, object]]
    new_rows = [{"path": path, "species": "Oxalis stricta"} for path in clover_paths]
    faults = [{"split": "train"}, {"species": "Salix albba"}, {"species": "unknown"}]
    faults += [{"path": "corrupt.jpg"}, {"path": "queries/star.png", "observation": ""}]
    new_rows += [row | {"split": ""} for row in rows[:3] + rows[-3:]]
    tables = {"labels.csv": rows, "new.csv": new_rows}
    tables["faulty.csv"] = rows + [rows[0] | fault for fault in faults]
    for name, table_rows in tables.items():
        with open(name, "w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(table_rows)


def create_tiny_backbone() -> None:
    """Save a seeded four-block ViT in the directory `tiny`, unless it exists."""
    if Path("tiny").exists():
        return
    import timm
    import torch
    from safetensors.torch import save_file

    architecture = "vit_small_patch14_dinov2"
    arguments = {"img_size": 56, "embed_dim": 64, "depth": 4, "num_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = timm.create_model(architecture, num_classes=0, init_values=0.8, **arguments)
    config = {key: network.pretrained_cfg[key] for key in ("mean", "std", "fixed_input_size")}
    config |= {"input_size": [3, 56, 56], "num_classes": 0, "license": "cc0-1.0"}
    description = {"architecture": architecture, "model_args": arguments, "pretrained_cfg": config}
    Path("tiny").mkdir()
    Path("tiny/config.json").write_text(json.dumps(description))
    save_file(network.state_dict(), "tiny/model.safetensors")


@contextmanager
def use_empty_cache() -> Iterator[None]:
    """Point TEPAL_CACHE and TEPAL_PRIVATE_INDEX at empty temporary directories."""
    with tempfile.TemporaryDirectory() as directory:
        variables = {"TEPAL_CACHE": directory, "TEPAL_PRIVATE_INDEX": f"{directory}/index"}
        with patch.dict(os.environ, variables):
            yield


@cache
def train_model(name: str) -> CommandResult:
    """Train TRAIN_ARGUMENTS[name] into the directory `name`, and keep its private index."""
    if TINY_VIT_ARGUMENTS in TRAIN_ARGUMENTS[name]:
        create_tiny_backbone()
    with use_empty_cache():
        os.environ["TEPAL_PRIVATE_INDEX"] = os.path.abspath(f"{name}.index")
        return run_tepal(f"train {TRAIN_ARGUMENTS[name]} -o {name}")


def prepare_model(name: str) -> str:
    """Train the model `name` if needed, copy its private index and return its directory."""
    train_model(name)
    if Path(f"{name}.index").exists():
        shutil.copytree(f"{name}.index", os.environ["TEPAL_PRIVATE_INDEX"], dirs_exist_ok=True)
    return name


def record_training(name: str, recorder: Recorder) -> None:
    recorder.write_result("train", train_model(name))
    recorder.write_directory(prepare_model(name))
    recorder.write_directory(f"{name}.run")
    recorder.run_command("identify", f"identify {name} queries --json --why --organ leaf")


def record_commands(name: str, recorder: Recorder) -> None:
    for command_name, template in COMMANDS[name].items():
        if TINY_VIT_ARGUMENTS in template:
            create_tiny_backbone()
        command = re.sub(r"{(.+?)}", lambda match: prepare_model(match[1]), template)
        recorder.run_command(command_name, command)
    recorder.write_directory("output")


def record_export(recorder: Recorder) -> None:
    import onnxruntime

    recorder.run_command("export", f"export {prepare_model('frozen-table')} -o model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    outputs = dict(session.get_modelmeta().custom_metadata_map)
    for path in Path("queries").iterdir():
        arrays = session.run(None, {"image": np.asarray(Image.open(path))})
        outputs[path.name] = [array.tolist() for array in arrays]
    recorder.write_text("outputs", json.dumps(outputs, indent=1, sort_keys=True))


def record_server(recorder: Recorder) -> None:
    import httpx

    star, clover = (Path(f"queries/{name}.png").read_bytes() for name in ("star", "clover"))
    routes = "v2/species v2/species?prefix=Ac v2/projects v2/languages v2/_status openapi.json"
    requests: dict[str, tuple[str, list[bytes]]]
    requests = {re.sub(r"\W", "-", route): (route, []) for route in routes.split()} | {
        "page": ("", []),
        "identify": ("v2/identify/all?nb-results=3", [star]),
        "related": ("v2/identify/all?no-reject=true&include-related-images=true", [star, clover]),
        "unknown": ("v2/identify/all", [clover]),
        "corrupt": ("v2/identify/all", [b"not an image"]),
        "wrong-method": ("v2/identify/all", []),
        "heat-map": ("heat-map", [star]),
    }
    command = [sys.executable, "-m", "tepal", "serve", prepare_model("frozen"), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            line = server.stdout.readline() if server.stdout else ""
            if not (match := re.search(r"http://127\.0\.0\.1:\d+/", line)):
                raise RuntimeError(f"tepal serve printed {line!r} instead of a loopback URL")
            url = match[0]
            for name, (route, images) in requests.items():
                files = [("images", ("photo.png", image)) for image in images]
                method = "POST" if files else "GET"
                reply = httpx.request(method, url + route, files=files, timeout=60, trust_env=False)
                content_type = reply.headers["content-type"]
                body = hash_bytes(reply.content) if "image" in content_type else reply.text
                body = re.sub(re.escape(url) + r'[^"]*', "SIGNED_URL", indent_json(body))
                recorder.write_text(name, f"{reply.status_code} {content_type}\n{body}")
        finally:
            server.terminate()


def record_sources(recorder: Recorder) -> None:
    recorder.run_command("directory", "check leaves --quick --json")
    if data_directory := os.environ.get("TEPAL_DATA"):
        shutil.copytree(Path(data_directory).parent / "cases", "cases")
        for path in sorted([*Path("cases").glob("*/*/"), *Path("cases").rglob("*.csv")]):
            recorder.run_command(".".join(path.parts), f"check {path} --quick --json")
        create_tiny_backbone()
        for path in Path("cases").glob("*/photos"):  # only a manifest shows the parsed genera
            run_tepal(f"train {path} {TINY_VIT_ARGUMENTS} -o {path.parent.name}")
            manifest = json.loads(Path(path.parent.name, "manifest.json").read_text("utf-8"))
            recorder.write_text(path.parent.name, json.dumps(manifest["species"], indent=1))


def record_transformers(recorder: Recorder) -> None:
    from tepal.fisher import DenseDescriptors, DescriptorPCA, FisherVector, PolynomialEmbedding

    paths = sorted(Path("leaves/test").glob("*/*"))
    labels, arrays = [path.parent.name for path in paths], {}
    for kind in "sift c-sift hsv-sift self-similarity colour opponent-sift".split():
        samples = DenseDescriptors(kind, size=64).fit_transform(paths)
        arrays[kind] = np.stack(samples)
    stages = (DescriptorPCA, 12), (PolynomialEmbedding, 8), (FisherVector, 4)
    for transformer, size in stages:
        samples = transformer(size, random_state=0).fit_transform(samples, labels)
        arrays[transformer.__name__] = np.stack(samples)
    recorder.write_arrays("arrays", arrays)


def record_stored_models(recorder: Recorder) -> None:
    for manifest in sorted(REPOSITORY.glob("tests/**/format-*/manifest.json")):
        name = shutil.copytree(manifest.parent, manifest.parent.name)
        recorder.run_command(name, f"identify {name} queries --json --organ leaf")
        model = tepal.load(name)
        vectors = model.embed("queries")
        arrays = {"vectors": vectors, "log_probabilities": model.log_probabilities(vectors)}
        recorder.write_arrays(f"{name}.arrays", arrays)


SCENARIOS: dict[str, Callable[[Recorder], None]] = {
    **{f"train-{name}": partial(record_training, name) for name in TRAIN_ARGUMENTS},
    **{name: partial(record_commands, name) for name in COMMANDS},
    "export": record_export,
    "serve": record_server,
    "sources": record_sources,
    "transformers": record_transformers,
    "stored-models": record_stored_models,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="gets a subdirectory for each scenario")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, metavar="NAME", help="%(choices)s")
    arguments = parser.parse_args()
    output_directory, exit_code = arguments.directory.resolve(), 0
    # The server process must import the same package after the working directory changes.
    os.environ["PYTHONPATH"] = str(Path(tepal.__file__).resolve().parents[1])
    print(f"Recording the package in {os.environ['PYTHONPATH']}")
    with tempfile.TemporaryDirectory() as working_directory, chdir(working_directory):
        create_photos()
        for name, text in TEXT_INPUTS.items():
            Path(name).write_text(text + "\n")
        for name in dict.fromkeys(arguments.only or SCENARIOS):
            start_seconds = sum(os.times()[:4])
            shutil.rmtree("output", ignore_errors=True)
            try:
                with use_empty_cache():
                    SCENARIOS[name](Recorder(output_directory / name))
            except Exception:
                traceback.print_exc()
                exit_code = 1
            print(f"{name}: {sum(os.times()[:4]) - start_seconds:.1f} CPU seconds", flush=True)
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
