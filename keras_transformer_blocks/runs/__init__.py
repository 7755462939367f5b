"""The run folder, checkpoints, and the one `train` that starts or resumes a run."""
