"""Networks, export, training, scoring and the shipped weights."""
