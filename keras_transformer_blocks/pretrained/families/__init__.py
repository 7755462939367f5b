"""One file for each family: its configuration as our options, and a table of weight names."""
