import pytest


@pytest.fixture(scope="session")
def bright_spot_detector():
    """Load your model here. pytest calls this only when a selected gate needs the model."""
    from bright_spots import detect

    return detect
