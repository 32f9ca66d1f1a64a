"""The kinds of video that people have, as ways to make them from a clean clip."""

from fractions import Fraction

import av
import numpy as np

X264 = "-c:v libx264 -crf 12 -preset veryfast"
HDR = (
    "-vf zscale=tin=1:pin=1:min=1:t=linear:npl=203,format=gbrpf32le,"
    "zscale=p=2020:t={}:m=2020_ncl:npl=203,format=yuv420p10le " + X264
)
VARIANTS = {
    "hevc.mp4": "-c:v libx265 -crf 12 -preset ultrafast -x265-params log-level=none",
    "vp9.webm": "-c:v libvpx-vp9 -crf 12 -b:v 0 -deadline realtime -cpu-used 8",
    "av1.mkv": "-c:v libaom-av1 -crf 12 -usage realtime -cpu-used 8",
    "mpeg2.ts": "-c:v mpeg2video -q:v 2 -bf 2",
    "prores.mov": "-c:v prores_ks",
    "mjpeg.avi": "-c:v mjpeg -q:v 2",
    "b-frames.avi": X264,
    "raw.y4m": "",
    "annex-b.h264": X264,
    "index-first.mp4": "-c copy -movflags faststart",
    "fragmented.mp4": "-c copy -movflags frag_keyframe+empty_moov",
    "plain.mkv": "-c copy",
    "plain.flv": "-c copy",
    "starts-late.ts": "-c copy -output_ts_offset 5000",
    "wraps.ts": "-c copy -output_ts_offset 95441.5",
    "10-bit.mp4": f"-pix_fmt yuv420p10le {X264}",
    "444.mp4": f"-pix_fmt yuv444p {X264}",
    "full-range.mp4": f"-vf scale=out_range=pc -color_range pc {X264}",
    "alpha.mov": "-pix_fmt rgba -c:v png",
    "interlaced.ts": f"-vf scale=480:272 -flags +ilme+ildct {X264}",
    "odd.mkv": "-vf scale=479:269 -pix_fmt yuv444p -c:v ffv1",
    "anamorphic.mp4": f"-vf scale=360:270,setsar=4/3 {X264}",
    "anamorphic.mkv": "-vf scale=360:270,setsar=4/3 -c:v ffv1",
    "anamorphic.ts": f"-vf scale=360:270,setsar=4/3 {X264}",
    "pq.mp4": HDR.format("smpte2084"),
    "hlg.mp4": HDR.format("arib-std-b67"),
    "audio-first.mkv": "-f lavfi -i sine=d=1.5 -map 1 -map 0 -c:v copy -c:a flac",
    "grey.mkv": "-pix_fmt gray -c:v ffv1",
    "имя: with 100% spaces.mp4": "-c copy",
}


def write(path, pictures, times=None, matrix=None):
    with av.open(path, "w") as output:
        stream = output.add_stream("libx264", 30, {"crf": "10", "preset": "veryfast"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 3000)
        stream.set_display_matrix(matrix)
        for index, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture))
            frame = frame.reformat(format="yuv420p", dst_colorspace="ITU709")
            frame.pts, frame.time_base = times[index] if times else 100 * index, Fraction(1, 3000)
            output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return path
