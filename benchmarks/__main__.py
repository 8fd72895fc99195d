"""Times single kernels and other people's networks, and writes their tables in docs/performance.md.

    python -m benchmarks [kernels] [foreign]

Run it on an idle machine. The exit status is 1 if a target is missed.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from . import report

SECTIONS = ("kernels", "foreign")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
    given = parser.parse_args()
    if unknown := set(given.sections) - set(SECTIONS):
        parser.error(f"no section is called {unknown.pop()}")
    missed = False
    for section in given.sections or SECTIONS:
        rows = []
        with tempfile.TemporaryDirectory() as folder:
            for row in importlib.import_module(f".{section}", __package__).rows(Path(folder)):
                print(row, flush=True)
                rows.append(row)
        text = f"{report.table(rows)}\n\n{report.machine()}"
        print(text, end="\n\n", flush=True)
        report.write(section, text)
        missed |= any(row.missed for row in rows)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
