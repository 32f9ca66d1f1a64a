"""A stream's state as a message, and back. Each owner writes and checks its own part."""

from gazecast_media.analysis.bars import NO_BARS
from gazecast_media.errors import InvalidInput
from gazecast_proto import saliency_pb2 as pb
from gazecast_server.decoding import state as decoding_state
from gazecast_server.errors import CallError, invalid
from gazecast_server.rpc import requests
from gazecast_server.settings import Settings
from gazecast_server.streams.stream import Stream


def save(stream: Stream, decoding: bytes, requests_taken: int) -> pb.Handover:
    """Of a stream that has finished. decoding: its serialised `DecodingState`."""
    message = pb.Handover(requests_taken=requests_taken, model_digest=stream.model.digest)
    message.decoding.MergeFromString(decoding)
    held_s = stream.answers.save(message)
    message.decoding.known_s[:] = [*held_s, *message.decoding.known_s]
    stream.state.save(message)
    stream.cursors.save(message)
    return message


def resume(stream: Stream, message: pb.Resume, settings: Settings) -> pb.DecodingState:
    """Before the stream's first input. Returns the state from which its decoding starts."""
    if not 0 <= message.time_s < decoding_state.LATEST_S:
        raise invalid("A stream resumes at a time of 0 or more.")
    if not message.HasField("handover"):
        return pb.DecodingState(clock=pb.DecodingState.Clock(start_s=message.time_s))
    given, shapes = message.handover, stream.model.manifest.shapes
    try:
        if given.model_digest != stream.model.digest:
            raise ValueError("it is from another release, or a model with other weights")
        decoding_state.check(given.decoding, stream.model.manifest.sizes)
        framing, bars = given.decoding.framing, NO_BARS
        shape = shapes[framing.size]
        if framing.x or framing.y:
            bars = (
                framing.x / (shape.width + 2 * framing.x),
                framing.y / (shape.height + 2 * framing.y),
            )
        stream.state.restore(given, framing.size)
        stream.answers.restore(given, shape.map, bars)
        maps = [requests.prior_map(each, settings) for each in given.priors]
        stream.cursors.restore(requests.cursors(given.cursors, settings), maps)
    except (ValueError, InvalidInput, CallError) as fault:
        cause = str(fault).rstrip(".")
        raise CallError(
            "bad_handover", f"The handover cannot be used ({cause}): resume without it."
        ) from fault
    return given.decoding
