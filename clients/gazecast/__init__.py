"""The gazecast SDK."""
