"""Many scans as one job: found, named, labelled here or on Dask, resumed and reported."""

from .run import Cohort, run_cohort

__all__ = ["Cohort", "run_cohort"]
