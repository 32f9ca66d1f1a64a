"""How maps are scored against gaze: one definition for training, evaluation and benchmarks."""
