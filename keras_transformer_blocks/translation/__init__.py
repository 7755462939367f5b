"""The stages of translating: split, protect, search, restore and join. Start at `pipeline`."""
