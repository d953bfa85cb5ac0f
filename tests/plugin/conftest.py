import pytest

TRUTHS = {"a": ["car 0 0 20 20", "car 50 0 56 6", "traffic light 0 50 20 70"], "b": []}
DETECTIONS = {"a": ["car 0.9 0 0 20 20", "car 0.2 50 0 56 6", "traffic light 0.8 0 50 20 70"]}
REST = """
    sizes: {small: {max_side: 10}, large: rest}
    gates:
      - class: each
        size: each
        max_miss_rate: 8%
      - class: car
        marks: [nightly]
        max_false_positives: 0
"""


@pytest.fixture
def road(project):
    """Five items: one fails, one is skipped and three pass."""
    project.scene(TRUTHS, DETECTIONS, REST)
    return project


@pytest.fixture(params=[(), ("-n2",)], ids=["serial", "xdist"])
def workers(request):
    return request.param
