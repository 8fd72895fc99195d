"""Times voxwarp beside its peers and writes the tables and the chart of docs/performance.md.

    make bench [ARGS="kernels models"]

Run it on an idle machine. The exit status is 1 if a target is missed.
"""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from . import report
from .runtimes import OURS

SECTIONS = ("models", "kernels", "foreign")


def _deepbet_command(peer):
    from .segment_deepbet import TARGET, compare
    from .segment_process import VOLUMES

    scan = VOLUMES / "brain/colin27_t1.nii.gz"
    if not scan.exists():
        from voxwarp.configs import load_config
        from voxwarp.models.store import fetch

        scan = fetch(load_config("samples"), ["scan.nii.gz"])["scan.nii.gz"]
    ours, theirs, dice = compare(scan, peer, repeats=3)
    assert dice >= 0.995, f"the masks differ: Dice {dice}"
    work, name = "`segment --model deepbet`, whole process", "deepbet"
    return report.Row(work, {OURS: ours, name: theirs}, name, TARGET)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--deepbet", default=Path(sys.executable).with_name("deepbet-cli"))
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
        if section == "models":
            rows.append(_deepbet_command(given.deepbet))
            print(rows[-1])
            report.chart(rows)
        text = f"{report.table(rows)}\n\n{report.machine()}"
        print(text, end="\n\n", flush=True)
        report.write(section, text)
        missed |= any(row.missed for row in rows)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
