"""Rows of a cohort that no model had to label."""

import numpy as np
from msgspec.structs import replace

from voxwarp.runners.segment.cohort.summaries import summarise
from voxwarp.runners.segment.results.record import ModelRecord, Record, ScanRecord, Structure


def record(ml, model="brain", cut=(), names=(), **findings):
    volumes = [
        Structure(n, names[n - 1] if names else f"part {n}", "#f5f5f5", 1, v, cut_off=n in cut)
        for n, v in enumerate(map(float, ml), 1)
    ]
    about = {"voxwarp": "1", "settings": {}, "device": "cpu", "warnings": []}
    return Record(input=ScanRecord(), model=ModelRecord(model), volumes=volumes, **about | findings)


def row(name, ml, **about):
    made = record(ml, **about)
    return replace(
        summarise(made), name=name, labels=f"{name}.nii", model=made.model.name, key=name
    )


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
