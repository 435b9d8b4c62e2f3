"""Install Tepal without extras in a new environment outside the checkout, and use it there.

`make wheel` runs this. It downloads the plain dependencies and the default backbone.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import venv
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2

from tepal.utils.extras import EXTRA_MODULES

ROOT = Path(__file__).resolve().parents[1]
MAX_MEGABYTES = 600
PHOTO = "leaves/train/star leaf/0.jpg"
PYTHON, TEPAL = "environment/bin/python", "environment/bin/tepal"
# A command that the plain install must refuse, and the extra that its message names.
REFUSED_COMMANDS = {
    "train leaves -o refused --method fgdcc": "torch",
    "train leaves -o refused --method fisher": "fisher",
    "train leaves -o refused --backbone ijepa-huge": "torch",
    "train leaves -o refused --backbone bioclip-2": "bioclip",
    "train leaves -o refused --device cuda": "torch",
    "train labels.parquet -o refused": "parquet",
    "identify model leaves/test --float32": "torch",
    "compare leaves": "torch",
    "compare leaves frozen sift:2": "fisher",
}


def run_command(*command):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def run_pip(*arguments):
    return run_command(PYTHON, "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments)


def check_environment():
    """Check that Tepal comes from the new environment, which is small and has no extra."""
    modules = sorted({module for modules in EXTRA_MODULES.values() for module in modules})
    program = f"import importlib.util as u; print(*filter(u.find_spec, {modules}))"
    assert run_command(PYTHON, "-c", program).split() == []
    location = run_command(PYTHON, "-c", "import tepal; print(tepal.__file__)")
    assert Path(location).is_relative_to(Path("environment").resolve())
    files = [file for file in Path("environment").rglob("*") if not file.is_symlink()]
    megabytes = sum(file.stat().st_size for file in files) / 1e6
    print(f"The plain install takes {megabytes:.0f} MB.")
    assert megabytes < MAX_MEGABYTES


def check_model_commands():
    run_command(TEPAL, "train", "leaves", "-o", "model")
    assert '"name": "star leaf"' in run_command(TEPAL, "identify", "model", PHOTO, "--json")
    run_command(TEPAL, "evaluate", "model", "leaves", "--report", "report")
    assert "star leaf" in Path("report/index.html").read_text(encoding="utf-8")
    assert "6 species" in run_command(TEPAL, "check", "leaves")
    assert "102 photos" in run_command(TEPAL, "add", "model", "leaves/test", "-o", "larger")
    assert "agrees with identify" in run_command(TEPAL, "export", "model", "-o", "model.onnx")
    assert "works offline" in run_command(TEPAL, "export", "model", "--app", "site")
    Path("single.toml").write_text('method = "frozen"\nsubclasses = "off"\n')
    variants = "frozen", "single.toml"
    assert "single" in run_command(TEPAL, "compare", "leaves", *variants, "--seeds", "1")


def check_survey_commands():
    run_command(TEPAL, "edit", "model", "-o", "edited", "--rename", "star leaf=Stella alba")
    assert "Stella alba" in run_command(TEPAL, "info", "edited", "--json")
    run_command(TEPAL, "embed", "model", PHOTO, "-o", "vectors.npz")
    assert "1 record" in run_command(TEPAL, "survey", "edited", PHOTO, "-o", "survey")
    assert "1 record" in run_command(TEPAL, "records", "survey", "-o", "records.xlsx")
    command = TEPAL, "review", "survey", "--port", "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            assert httpx2.get(url, trust_env=False, timeout=60).is_success
        finally:
            server.terminate()


def check_server():
    command = TEPAL, "serve", "model", "--port", "0"
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[-1]
            client = httpx2.Client(base_url=url, trust_env=False, timeout=60)
            assert all(client.get(page).is_success for page in ("", "app.js", "app.css"))
            response = client.post("v2/identify/all", files={"images": Path(PHOTO).read_bytes()})
            assert response.json()["bestMatch"] == "star leaf"
        finally:
            server.terminate()


def check_fetch():
    handler = partial(SimpleHTTPRequestHandler, directory=Path(PHOTO).parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        Path("links.csv").write_text(f"url,species\nhttp://127.0.0.1:{server.server_port}/0.jpg,a")
        output = run_command(TEPAL, "fetch", "links.csv", "-o", "fetched", "--allow-private")
        server.shutdown()
    assert "has 1 photo" in output
    assert list(Path("environment").glob("lib/*/site-packages/tepal/**/flowers102_*.txt"))


def check_refused_commands():
    Path("labels.parquet").write_bytes(b"PAR1")
    for command, extra in REFUSED_COMMANDS.items():
        result = subprocess.run([TEPAL, *command.split()], capture_output=True, text=True)
        assert result.returncode == 1 and "Traceback" not in result.stderr, result
        assert result.stderr.splitlines()[-1].endswith(f'pip install ".[{extra}]"'), result


def main():
    os.environ.pop("PYTHONPATH", None)
    os.environ["TEPAL_CACHE"] = str(Path("cache").resolve())
    os.environ["TEPAL_PRIVATE_INDEX"] = str(Path("private-index").resolve())
    run_command(sys.executable, ROOT / "examples/leaves.py", "leaves")
    venv.create("environment", with_pip=True, symlinks=True)
    run_pip("wheel", "--no-deps", "--wheel-dir", ".", ROOT)
    run_pip("install", *Path().glob("*.whl"))
    check_environment()
    check_model_commands()
    check_survey_commands()
    check_server()
    check_fetch()
    check_refused_commands()
    print("Installed from the wheel, it works.")
    if (ROOT / ".git").exists():
        run_pip("install", "--no-deps", "--force-reinstall", f"git+{ROOT.as_uri()}")
        run_command(TEPAL, "evaluate", "model", "leaves", "--report", "second-report")
        check_server()
        print("Installed from the last commit, it works.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        main()
