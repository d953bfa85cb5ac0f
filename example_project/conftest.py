import pytest


@pytest.fixture(scope="session")
def bright_spot_detector():
    """Load your model here. It runs only when a selected gate needs it and nothing is cached."""
    from bright_spots import detect

    return detect
