"""Print results as Markdown tables."""


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*columns):
    print_row(*columns)
    print("|---" * len(columns) + "|")


def print_speedup(title, durations, format_duration):
    """Print the seconds in `durations`, and the speed-up of "Tepal" over the fastest baseline."""
    baselines = dict(durations)
    tepal_seconds = baselines.pop("Tepal")
    print_row(
        title,
        "; ".join(f"{name} {format_duration(seconds)}" for name, seconds in baselines.items()),
        format_duration(tepal_seconds),
        f"{min(baselines.values()) / tepal_seconds:.2f}×",
    )
