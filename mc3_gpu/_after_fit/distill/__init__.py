"""Knowledge distillation: one small network, the student, imitates a fitted ensemble."""
