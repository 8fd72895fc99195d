"""Many scans as one job: found, named, labelled here or on Dask, resumed and reported.

discovery.py, bids.py   which scans there are
naming.py               where each one's result goes
index.py                cohort.json, which all runs into one folder share
tasks.py, cluster.py    labelling one scan, and many
rows.py                 every result in the folder, whichever run made it
outliers.py, table.py   unusual volumes, and volumes.csv
review/                 index.html, its scripts, and each scan's slices
run.py                  all of these in turn
"""

from .run import Cohort, run_cohort

__all__ = ["Cohort", "run_cohort"]
