"""What differs by backend or device: loops, cache storage, strategies, fast training steps."""

__all__: list[str] = []
