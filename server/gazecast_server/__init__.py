"""The server: the gRPC service, streams, decoding, the scheduler, backends and metrics."""
