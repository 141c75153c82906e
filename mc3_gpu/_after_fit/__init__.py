"""What a fitted model is used for: decisions, inspection, reports, distillation and files."""
