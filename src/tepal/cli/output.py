"""Print a command's result to standard output."""

import json
from collections.abc import Iterable
from typing import Any

from tepal.utils.text import escape_control_characters


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines` with their control characters escaped, since they may contain users' text."""
    print("\n".join(map(escape_control_characters, lines)))


def print_json(result: Any) -> None:
    print(json.dumps(result.to_json(), ensure_ascii=False))


def print_result(result: Any, lines: Iterable[str], *, as_json: bool) -> None:
    if as_json:
        print_json(result)
    else:
        print_lines(lines)
