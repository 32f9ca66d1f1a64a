"""The latency harness and the comparisons."""
