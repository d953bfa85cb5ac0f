"""Small videos written out by hand: one target as a pattern of letters, and false boxes."""

TRUTH = "{format: table, path: truth.csv, columns: [video, frame, track, class, x1, y1, x2, y2]}"
RESULTS = "{format: table, path: %s.csv, columns: [video, frame, class, x1, y1, x2, y2]}"
BOX = (0, 0, 10, 10)


def truth_rows(pattern, video="clip", track=1):
    """`H` is a frame with a hit, `m` one with a miss, and `.` one without the target."""
    return [
        (video, frame, *([""] * 6 if letter == "." else [track, "uav", *BOX]))
        for frame, letter in enumerate(pattern, 1)
    ]


def hit_rows(pattern, video="clip"):
    return [(video, at, "uav", *BOX) for at, letter in enumerate(pattern, 1) if letter == "H"]


def false_rows(boxes, video="clip", first=1):
    """One box in each of some successive frames."""
    return [(video, frame, "uav", *box) for frame, box in enumerate(boxes, first)]


def write_rows(project, name, rows):
    project.write(f"{name}.csv", "".join(",".join(map(str, row)) + "\n" for row in rows))


def write_clips(project, truths, detections, gates, video="fps: 10", baseline=None, rest=""):
    """Writes tables of rows, and a spec with one gate or a list of them."""
    write_rows(project, "truth", truths)
    write_rows(project, "results", detections)
    gates = [gates] if isinstance(gates, str) else gates
    lines = [f"truth: {TRUTH}", f"predictions: {RESULTS % 'results'}", "classes: [uav]", rest]
    if baseline is not None:
        write_rows(project, "baseline", baseline)
        lines.append(f"baseline: {RESULTS % 'baseline'}")
    lines += [f"video: {{{video}}}"] * bool(video)
    lines += ["accept: {gaps: few frames, leak: exact boxes, weak: few frames}", "gates:"]
    return project.spec("\n".join([*lines, *(f"  - {{{gate}}}" for gate in gates)]))


def write_patterns(project, patterns, gates, video="fps: 10", baseline=None):
    """Each pattern is a video of its own, named `v0`, `v1` and so on."""

    def rows(rows_of, patterns):
        return [row for at, pattern in enumerate(patterns) for row in rows_of(pattern, f"v{at}")]

    old = baseline and rows(hit_rows, baseline)
    write_clips(project, rows(truth_rows, patterns), rows(hit_rows, patterns), gates, video, old)


def values(project):
    """Each gate's value by its limit's key."""
    gates = project.evaluate().gates
    assert "error" not in {gate.outcome for gate in gates}, [gate.message for gate in gates]
    return {gate.key: gate.value for gate in gates}
