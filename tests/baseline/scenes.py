"""Small synthetic scenes for the tests of baselines."""

BOX = "100 100 106 106"
TRUTH = f"UAV {BOX}"
HIT = f"UAV 0.8 {BOX}"
STRAY = "UAV 0.6 300 300 340 340"
STORED = "gate.detgate.baseline.json"


def frames(count, prefix="f"):
    return [f"{prefix}{number:03}" for number in range(count)]


def one_truth_each(images):
    return {image: [TRUTH] for image in images}


def finds(images, but=()):
    return {image: [] if image in but else [HIT] for image in images}


def only(gates):
    (gate,) = gates.values()
    return gate


def release(project, truths, detections, rest):
    """Writes the scene, stores these detections as its baseline, and gives that file."""
    project.scene(truths, detections, rest)
    result = project.evaluate(update=True)
    assert result.update == "written", (result.notes, result.gates[0].message)
    return project.path / STORED
