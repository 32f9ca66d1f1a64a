"""The mouse-contingent player, for studies on files and for steering a live stream."""
