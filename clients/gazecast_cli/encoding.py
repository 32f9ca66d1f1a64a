"""The work of `gazecast encode` on one video."""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import gazecast
from gazecast.compress import QpOffsets, Regions
from gazecast.compress.offsets import MAP_SIZE
from gazecast_cli import options
from gazecast_cli.following import Follower
from gazecast_cli.live import Frames
from gazecast_media import files, writer
from gazecast_media.ahead import ahead
from gazecast_media.decoder import Frame
from gazecast_media.encoding import Encoding
from gazecast_media.source import Source

Pairs = Iterable[tuple[Frame, gazecast.Saliency | None]]


def encode(args: argparse.Namespace, client: gazecast.Client | None, through: Frames) -> int:
    """client: None for the plain encode. Returns the number of frames."""
    encoding = Encoding(args.codec, args.preset, args.crf, args.bitrate)
    planner = QpOffsets(args.strength, neutral="rate" if args.bitrate else "quality")
    target = args.output if writer.is_stream(args.output) else Path(args.output)
    kind = writer.container_for(target, args.codec)
    with ExitStack() as stack:
        if isinstance(target, Path):
            target = stack.enter_context(files.atomic(target, args.input, args.cursors))
        source = stack.enter_context(Source(args.input, others=True))
        frames = writer.conformed_for(source.decode(), kind, args.codec)
        pairs = iter(through(_with_maps(args, client, source, frames, stack), source.frames))
        head = next(pairs)
        first = head[0].video
        assert first
        colour = first.color_primaries, first.color_trc, first.colorspace
        output = writer.VideoWriter(
            target, source.frame_rate, encoding, source=source, colour=colour, live=args.live
        )
        stream = stack.enter_context(output).start(first, head[0].geometry)
        regions = Regions(stream) if client else None
        for frame, saliency in chain([head], pairs):
            video = frame.video
            assert video
            if regions:
                video = regions.attach(video, planner.next(saliency, frame))
            output.write(video, frame.time_s)
            output.carry(source.take_others())
        output.carry(source.take_others())
    return output.count


def _with_maps(
    args: argparse.Namespace,
    client: gazecast.Client | None,
    source: Source,
    frames: Iterator[Frame],
    stack: ExitStack,
) -> Pairs:
    if client is None:
        return ((frame, None) for frame in frames)
    wanted = options.stream_options(args)
    wanted.update(map_size=MAP_SIZE, still=source.still)
    if not args.live:
        return stack.enter_context(client.stream(**wanted)).pair(frames)
    frame_s = 1 / float(source.frame_rate)
    return ahead(Follower(client, wanted).pair(frames, frame_s), 2)
