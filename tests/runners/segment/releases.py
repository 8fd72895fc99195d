"""The folders that earlier releases wrote.

0.1.0: `study`, its `cohort`, and a `single` result, all by the model `bands`.
0.2.0: the same, with a scan that failed; `bids` with its derivative by `bands`, and the `ratings`
of that, as exported and as a browser kept them; and `auto`, a derivative by the default model,
into which sub-01 was labelled again from another place, and sub-02 with `--model brain`.
"""

import json
import shutil
from pathlib import Path

STORED = Path(__file__).with_name("stored")


def unpacked(release, folder, written_at=None):
    """Copy a release's files into `folder`, as if it had written them there, or `written_at`."""
    if release == "0.1.0":
        shutil.copytree(STORED, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.xz"))
    else:
        shutil.copytree(STORED / "bands", folder / "bands")
        shutil.unpack_archive(STORED / f"release-{release}.tar.xz", folder, filter="data")

    def placed(word):
        path = Path(written_at or folder, word[7:])
        return json.dumps(str(path))[1:-1] if word[:6] == "@ROOT@" else word

    for path in folder.rglob("*.json"):
        path.write_text('"'.join(map(placed, path.read_text().split('"'))))
    return folder
