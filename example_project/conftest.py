import importlib.util
import zlib

import numpy as np
import pytest

NOISE = 12  # The standard deviation, in the sensor's counts.
CONTRAST = 0.85

# Video files need the `video` extra. The rest of the example runs without it.
collect_ignore = [] if importlib.util.find_spec("av") else ["camera.detgate.yaml"]


@pytest.fixture(scope="session")
def bright_spot_detector():
    """Load your model here. pytest calls this only when a selected gate needs the model."""
    from bright_spots import detect

    return detect


@pytest.fixture(scope="session")
def sensor_noise():
    def add_noise(pixels):
        rng = np.random.default_rng(zlib.crc32(pixels))  # A frame gets the same noise in every run.
        noisy = pixels + rng.normal(0, NOISE, (*pixels.shape[:2], 1))
        return noisy.round().clip(0, np.iinfo(pixels.dtype).max).astype(pixels.dtype)

    return add_noise


@pytest.fixture(scope="session")
def low_contrast():
    def flatten(pixels):
        return (pixels.mean() + CONTRAST * (pixels - pixels.mean())).round().astype(pixels.dtype)

    return flatten
