"""Many scans as one job: found, named, labelled here or on Dask, resumed and reported.

discovery.py, bids.py    which scans there are
index.py                 cohort.json, which all runs into one folder share
folder.py                knows a scan again after its study has moved, or sees that it is gone
naming.py                where each scan's result goes
upgrade.py               opens a folder, and brings one of an earlier release up to date
tasks.py, cluster.py     labelling one scan, and many
rows.py, summaries.py    a row for every result in the folder, whichever run made it
ratings.py, outliers.py  what reviewers and statistics say of each result
table.py, methods.py     volumes.csv, measures.csv and methods.md
derivative.py            the files that make the folder a BIDS derivative
review/                  index.html, its scripts, and each scan's slices
report.py                writes the tables and the page
run.py                   all of these in turn
"""

from .report import rebuild_tables
from .run import Cohort, run_cohort

__all__ = ["Cohort", "rebuild_tables", "run_cohort"]
