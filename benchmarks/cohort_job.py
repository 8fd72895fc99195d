"""What one subject's job costs beside the results of many others, as in a job array.

python -m benchmarks.cohort_job

A made-up model of 117 labels labels a tiny scan, so the job is mostly start-up and the tables. The
figures are the processor time and the peak memory of the whole process. It runs on Linux.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.runners.segment import phantoms, toys

COMMAND = [sys.executable, "-c", "import sys, voxwarp.runners.cli as c; sys.exit(c.segment_main())"]
LABELS = 117
MOST_MS_FOR_EACH_RESULT = 0.5  # a fifth of what reading every record takes


def job(folder: Path, subject: str) -> tuple[float, float]:
    """Label a new subject, and return the seconds and megabytes that this took."""
    scan = folder / f"bids/sub-{subject}/anat/sub-{subject}_T1w.nii.gz"
    phantoms.saved(scan, phantoms.mri((24, 24, 24)))
    call = [folder / "bids", "--bids", "--participant-label", subject, "-m", folder / "net", "-q"]
    process = subprocess.Popen([*COMMAND, *call], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("the job failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def copy_subject(dataset: Path, count: int) -> None:
    """Copy sub-first's scan, labels and record, and list the copies in cohort.json."""
    out = dataset / "derivatives/voxwarp"
    index = json.loads((out / "cohort.json").read_bytes())
    entry = json.dumps(index["scans"][0])
    endings = ("_T1w.nii.gz", "_dseg.nii.gz", "_volumes.json")
    files = [p for p in dataset.rglob("sub-first_*") if p.name.endswith(endings)]
    for name in (f"sub-{number:05}" for number in range(count)):
        index["scans"].append(json.loads(entry.replace("sub-first", name)))
        for file in files:
            copy = Path(str(file).replace("sub-first", name))
            copy.parent.mkdir(parents=True, exist_ok=True)
            if file.suffix == ".json":
                copy.write_text(file.read_text().replace("sub-first", name))
            else:
                shutil.copyfile(file, copy)
    (out / "cohort.json").write_text(json.dumps(index))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--results", type=int, default=3000)
    count = parser.parse_args().results
    with tempfile.TemporaryDirectory() as name:
        folder, cuts = Path(name), [7.5 * n + 0.25 for n in range(1, LABELS + 1)]
        toys.model_folder(folder / "net", labels="", graph=toys.band_graph(cuts))
        job(folder, "first")
        figures = {"alone": job(folder, "alone")}
        copy_subject(folder / "bids", count)
        figures[f"beside {count} results that are new to it"] = job(folder, "cold")
        figures[f"beside {count} results"] = beside = job(folder, "warm")
    for case, (seconds, megabytes) in figures.items():
        print(f"{case}: {seconds:.2f} s, {megabytes:.0f} MB")
    each = 1000 * (beside[0] - figures["alone"][0]) / count
    print(f"{each:.2f} ms for each other result; the target is {MOST_MS_FOR_EACH_RESULT}")
    raise SystemExit(each > MOST_MS_FOR_EACH_RESULT)


if __name__ == "__main__":
    main()
