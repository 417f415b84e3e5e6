"""`python -m benchmarks [group ...]`. Each group prints its results as Markdown tables."""

import importlib
import sys
import tempfile
from pathlib import Path

DEFAULT_GROUPS = ["fit", "train", "serve", "tuning", "terms", "scorecard", "inference", "reading", "footprint", "scale"]
ALL_GROUPS = [*DEFAULT_GROUPS, "shapes", "tour", "soak", "promotion"]


def run_groups(group_names: list[str]) -> None:
    unknown_groups = [name for name in group_names if name not in ALL_GROUPS]
    if unknown_groups:
        sys.exit(f"Unknown benchmark groups: {', '.join(unknown_groups)}. Valid groups: {', '.join(ALL_GROUPS)}.")
    for name in group_names:
        print(f"\n## {name}\n", flush=True)
        with tempfile.TemporaryDirectory() as temp_directory:
            importlib.import_module(f"benchmarks.{name}").run_benchmarks(Path(temp_directory))


if __name__ == "__main__":
    run_groups(sys.argv[1:] or DEFAULT_GROUPS)
