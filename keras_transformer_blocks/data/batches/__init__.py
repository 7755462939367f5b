"""From ids to NumPy batches."""
