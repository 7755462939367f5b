"""The package's version. It imports nothing, so that `ktb --version` and a build need no Keras."""

__version__ = "0.2.0"
