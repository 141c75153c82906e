"""The MC3 method: candidates, their views, cross-fitting, and the cascade of levels."""
