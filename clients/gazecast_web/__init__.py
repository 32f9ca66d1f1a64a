"""The mouse-contingent player and its web apps."""
