"""The run folder, checkpoints, and taking a model through a plan. It knows no task."""
