"""Tests of the command's behaviour at interpreter exit."""

import subprocess
import sys

import pytest

REPORT_GC_FREEZE_SCRIPT = """
import atexit, gc
from tepal.cli.app import main
frozen_at_start = gc.get_freeze_count()
atexit.register(lambda: print("frozen:", gc.get_freeze_count() > frozen_at_start))
main()
"""


def test_identify_skips_the_final_garbage_collection(model_directory, leaves):
    arguments = "identify", model_directory, leaves / "test/star leaf/0.jpg"
    output = subprocess.check_output(
        [sys.executable, "-c", REPORT_GC_FREEZE_SCRIPT, *arguments], text=True
    )
    assert output.endswith("frozen: True\n")


@pytest.mark.slow
def test_fgdcc_exits_without_leak_report(run_cli, leaves, tiny_vit, tmp_path):
    (tmp_path / "short.toml").write_text("epochs = 1")
    options = "--method", "fgdcc", "--backbone", tiny_vit, "--config", tmp_path / "short.toml"
    result = run_cli("train", leaves, "-o", tmp_path / "model", *options)
    assert result.returncode == 0
    assert "leaked" not in result.stderr
