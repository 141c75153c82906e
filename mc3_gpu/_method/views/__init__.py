"""Views: what each learner sees of the typed columns."""
