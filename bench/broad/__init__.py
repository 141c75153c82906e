"""Judges a change to the defaults on many tables and splits, beside another version."""
