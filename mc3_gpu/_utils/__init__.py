"""Small helpers that every layer uses: warnings, atomic files and serializable state."""
