"""The wire protocol: code generated from gazecast/v1/saliency.proto, and its fixed names."""

SERVICE = "gazecast.v1.SaliencyService"
STREAM_ID_KEY = "gazecast-stream-id"
"""The call metadata that names a stream."""
