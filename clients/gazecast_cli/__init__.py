"""The gazecast command."""
