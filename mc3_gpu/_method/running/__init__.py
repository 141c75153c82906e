"""Running a fit: threads, Dask, checkpoints and progress."""
