"""The translator, and its own parts of training. `translation` has the stages of `predict`."""
