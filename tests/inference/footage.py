"""Writes small synthetic video files, in which each frame shows its own index."""

from fractions import Fraction

import av
import numpy as np

WIDTH, HEIGHT = 96, 64
B_FRAMES = {"bf": "3", "g": "24", "x264-params": "b-adapt=0", "crf": "12"}


def numbered(index):
    """A square of 8 px on black. Its place is the index, for the first 400."""
    pixels = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
    x, y, *_ = box_of(index)
    pixels[y : y + 8, x : x + 8] = 255
    return pixels


def box_of(index):
    x, y = 4 * (index % 20) + 2, 2 * (index // 20 % 20) + 2
    return x, y, x + 8, y + 8


def bright_box(pixels):
    """Gives the corners around all that is bright, or None."""
    y, x = np.nonzero(pixels[..., 0] > 128)
    return (x.min(), y.min(), x.max() + 1, y.max() + 1) if len(x) else None


def find_square(pixels):
    return [[*box, 0.9, "drone"] for box in filter(None, [bright_box(pixels)])]


def write_video(
    path,
    frames,
    codec="libx264",
    rate=25,
    stamps=None,
    options=B_FRAMES,
    muxing=None,
    pixel_format="yuv420p",
    display=None,
    seconds_of_sound=0,
):
    """`frames` are arrays, or a count of numbered ones. `stamps` are their times in frames."""
    frames = list(map(numbered, range(frames))) if isinstance(frames, int) else frames
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=muxing or {}) as container:
        stream = container.add_stream(codec, rate=Fraction(rate), options=dict(options))
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt, encoder.thread_count = pixel_format, 1
        if display:
            stream.set_display_rotation(*display[:1], hflip=display[1])
        if seconds_of_sound:
            sound = container.add_stream("aac", rate=8000, layout="mono")
            samples = np.zeros((1, 8000 * seconds_of_sound), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*sound.encode(silence), *sound.encode()])
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.ndim == 3 else "gray16le")
            frame.pts = index if stamps is None else stamps[index]
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
