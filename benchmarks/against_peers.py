"""The parts that time detgate beside another tool on the same work."""

from __future__ import annotations

from benchmarks import peers
from benchmarks.jobs import check_agreement, peer_run, pytest_run, spec_file, step
from benchmarks.scenes import AWKWARD, WORKLOADS
from benchmarks.tables import cost, megabytes, ratio, seconds, table, verdict

MATCHING_SPEED = {"drones": 2, "coco-like": 3, "crowds": 3, "large": 3}
RUN_SPEED = {"drones": 1, "coco-like": 1.3, "crowds": 2, "large": 2}
RUN_MEMORY = {"drones": 1, "coco-like": 1, "crowds": 0.5, "large": 1}
FULL_AP_SPEED = FULL_AP_MEMORY = 1
FOLDER_SPEED = 5
MEGABYTES = 300

LOOSE = 10**9
LIMITS = {"max_misses": LOOSE, "max_false_positives": LOOSE}


def gate_spec(sources, scope="each", **keys):
    """With a `min_score` of 0 every detection counts, as it does for the peers."""
    return {**sources, "min_score": 0, "gates": [{"class": scope, **LIMITS}], **keys}


def _against_fastest(results, at_least=None):
    ours, *others = results.values()
    if not others:
        return {}
    return {"speed-up": ratio(min(other.seconds for other in others) / ours.seconds, at_least)}


def matching(bench, shapes=WORKLOADS):
    def row(name, data):
        jobs = {"detgate": step("match", 3, **data.arrays(), iou=0.5)}
        for peer in peers.installed():
            jobs[peer] = step("peer_evaluate", 3, peer=peer, **data.paths())
        if "ultrafast" in jobs:
            inputs = {**data.arrays(), "images": data.shape.images}
            jobs["ultrafast, arrays"] = step("ultrafast_arrays", 3, **inputs)
        results = check_agreement(bench.briefly.measure(jobs))
        times = {tool: seconds(result) for tool, result in results.items()}
        return {"workload": name, **times, **_against_fastest(results, MATCHING_SPEED.get(name))}

    title = "Matching alone" if shapes is WORKLOADS else "Awkward shapes: matching alone"
    yield table(title, (row(*workload) for workload in bench.workloads(shapes)))


def _whole_run(bench, name, spec, gate, speed=None, memory=None):
    jobs = {"detgate": pytest_run(spec)}
    jobs |= {peer: peer_run(peer=peer, **gate) for peer in peers.installed()}
    results = check_agreement(bench.measure(jobs))
    row = {"workload": name} | {tool: cost(result) for tool, result in results.items()}
    ours, *others = results.values()
    if others:
        fastest = min(others, key=lambda other: other.seconds)
        row |= _against_fastest(results, speed)
        row["memory"] = ratio(ours.megabytes / fastest.megabytes, at_most=memory)
    return row, ours


def runs(bench, shapes=WORKLOADS):
    def row(name, data):
        classes = data.shape.class_names
        limits = {f"{class_name}::{key}": LOOSE for key in LIMITS for class_name in classes}
        gate = {**data.paths(), "limits": limits, "for_ap": False}
        floors = RUN_SPEED.get(name), RUN_MEMORY.get(name)
        return _whole_run(bench, name, gate_spec(data.sources()), gate, *floors)[0]

    title = "A whole pytest run" if shapes is WORKLOADS else "Awkward shapes: a whole pytest run"
    yield table(title, (row(*workload) for workload in bench.workloads(shapes)))


def awkward(bench):
    yield from matching(bench.briefly, AWKWARD)
    yield from runs(bench.briefly, AWKWARD)


def ap(bench):
    def row(name, data):
        spec = gate_spec(data.sources(), match={"protocol": "coco"}, gates=[{"min_ap": 0.0001}])
        gate = {**data.paths(), "limits": {"all::min_ap": 0.0001}, "for_ap": True}
        cells, ours = _whole_run(bench.briefly, name, spec, gate)
        return cells | {"AP": f"{ours.values['all::min_ap']:.9f}"}

    rows = (row(*workload) for workload in bench.workloads(WORKLOADS))
    yield table("COCO AP at IoU 0.5, a whole pytest run", rows)


def full_ap(bench):
    def row(name, data):
        sizes = ["all", "small", "medium", "large"]
        gates = [{"size": sizes, "iou": "0.5:0.95", "min_ap": 0}]
        spec = gate_spec(data.sources(), match={"protocol": "coco"}, sizes="coco", gates=gates)
        limits = {"all::min_ap": 0} | {f"all::{size}-min_ap": 0 for size in sizes[1:]}
        gate = {**data.paths(), "limits": limits, "for_ap": True, "full": True}
        return _whole_run(bench, name, spec, gate, FULL_AP_SPEED, FULL_AP_MEMORY)[0]

    shapes = {name: WORKLOADS[name] for name in ("coco-like", "large")}
    rows = (row(*workload) for workload in bench.workloads(shapes))
    yield table("COCO AP over IoU 0.5:0.95 and four sizes, a whole pytest run", rows)


def folders(bench):
    def row(name, data, *formats):
        spec = gate_spec(data.sources(*formats), "all")
        jobs = {"pytest": pytest_run(spec)}
        if formats[0] != "coco":
            jobs["detgate"] = step("evaluate", files=spec_file(spec))
            jobs["plain loop"] = step("loop", file_format=formats[0], **data.paths(*formats))
        results = check_agreement(bench.measure(jobs))
        whole = results.pop("pytest")
        cells = {"data": f"{name}, {formats[0]}"} | {k: seconds(v) for k, v in results.items()}
        cells |= _against_fastest(results, FOLDER_SPEED) if results else {}
        limit = f"under {MEGABYTES} MB: {verdict(whole.megabytes < MEGABYTES)}"
        return cells | {"pytest run": seconds(whole), "its memory": f"{megabytes(whole)} ({limit})"}

    cases = [("drones", "voc", "voc-results"), ("drones", "yolo", "yolo"), ("coco-like", "coco")]
    rows = (row(name, bench.data(WORKLOADS[name]), *formats) for name, *formats in cases)
    yield table("Reading and matching folders", rows)
