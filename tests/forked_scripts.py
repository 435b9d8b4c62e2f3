"""Run scripts in processes forked from a server that has imported torch, timm and Tepal.

A new interpreter would spend most of its time on those imports.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

PRELOADED_MODULES = [
    "onnx",
    "timm",
    "tepal.cli.app",
    "tepal.methods.fgdcc.training",
    "tepal.training.train",
]
TIMEOUT = 600  # seconds


def run_forked(command, *, cwd, environments):
    """Run `command`, a script and its arguments, concurrently with each of `environments`.

    Those are added to `os.environ`. Return a `CompletedProcess` for each, with its output as text.
    """
    context, command = multiprocessing.get_context("forkserver"), list(map(str, command))
    context.set_forkserver_preload(PRELOADED_MODULES)
    with tempfile.TemporaryDirectory() as directory:
        processes, output_paths = [], []
        for index, environment in enumerate(environments):
            output_paths.append([Path(directory, f"{index}.{name}") for name in ("out", "err")])
            arguments = command, cwd, os.environ | environment, output_paths[-1]
            processes.append(context.Process(target=_run_script, args=arguments))
            processes[-1].start()
        try:
            for process in processes:
                process.join(TIMEOUT)
        finally:
            for process in processes:
                process.kill()
        return [
            CompletedProcess(
                command, process.exitcode, *(path.read_text("utf-8") for path in paths)
            )
            for process, paths in zip(processes, output_paths, strict=True)
        ]


def _run_script(command, cwd, environment, output_paths):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(output_paths, start=1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = command
    runpy.run_path(command[0], run_name="__main__")
