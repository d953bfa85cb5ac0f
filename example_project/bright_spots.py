"""A small real detector: whatever is much warmer than the sky around it is a drone."""

import numpy as np

SKY_WINDOW = 41
SPOT_RADIUS = 20
FAINTEST_SPOT = 60
HALF_SCORE_HEAT = 100
MARGIN = 1.5


def detect(pixels):
    """One row per spot: x1, y1, x2, y2, score, class."""
    frame = pixels[..., 0].astype(float)  # The camera is grey, so the three channels are equal.
    heat = frame - local_mean(frame)
    spots = []
    while (peak := heat.max()) >= FAINTEST_SPOT:
        y, x = np.unravel_index(heat.argmax(), heat.shape)
        top, left = max(y - SPOT_RADIUS, 0), max(x - SPOT_RADIUS, 0)
        around = heat[top : y + SPOT_RADIUS, left : x + SPOT_RADIUS]
        rows, columns = np.nonzero(around >= peak / 2)
        pixels = np.column_stack([left + columns, top + rows])
        score = peak / (peak + HALF_SCORE_HEAT)
        spots.append([*pixels.min(0) - MARGIN, *pixels.max(0) + 1 + MARGIN, score, 0])
        around[:] = 0
    return np.array(spots).reshape(-1, 6)


def local_mean(frame):
    mean = np.pad(frame, SKY_WINDOW // 2, mode="edge")
    for axis in (0, 1):
        mean = np.lib.stride_tricks.sliding_window_view(mean, SKY_WINDOW, axis).mean(-1)
    return mean
