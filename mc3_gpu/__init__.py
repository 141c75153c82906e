"""Multi-class consensus classification for tables, on NVIDIA GPUs and CPUs."""
