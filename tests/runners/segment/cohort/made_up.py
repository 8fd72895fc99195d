"""Rows of a cohort that no model had to label."""

import numpy as np

from voxwarp.runners.segment.cohort.rows import CUT_OFF, ScanRow


def row(name, ml, model="brain", cut=(), **findings):
    volumes = [
        {
            "label": n,
            "name": f"part {n}",
            "colour": "#f5f5f5",
            "voxels": 1,
            "ml": v,
            CUT_OFF: n in cut,
        }
        for n, v in enumerate(map(float, ml), 1)
    ]
    record = {"model": {"name": model}, "input": {}, "files": {"labels": ""}, "volumes": volumes}
    return ScanRow(name, f"{name}.nii.gz", name, record | findings)


def people(count, seed=0, structures=32, **findings):
    """Heads vary by 10 %, and each structure by 6 % more; the first, like a ventricle, by 45 %."""
    random, rows = np.random.RandomState(seed), []
    for index in range(count):
        head = random.lognormal(0, 0.1)
        ml = (
            np.arange(1, structures + 1)
            * head
            * random.lognormal(0, [0.45] + [0.06] * (structures - 1))
        )
        own = {"intracranial_ml": 1500 * head, "quality": round(random.uniform(0.7, 0.9), 4)}
        rows.append(row(f"sub-{index}", ml, **own | findings))
    return rows
