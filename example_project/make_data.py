"""Writes the example's synthetic frames, labels and predictions: python make_data.py [FOLDER]"""

import random
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

SEED = 7
WIDTH, HEIGHT = 256, 192
FRAMES = [f"{time}_{number:02}" for time in ("day", "night") for number in range(10)]
YOLO_CLASSES = ["drone", "bird", "plane"]

# What each frame holds: kind, range of widths, height over width, and heat above the sky.
CAST = [
    ("drone", (4, 6), 0.9, 260),
    ("drone", (6, 8), 0.8, 300),
    ("drone", (8, 10), 0.7, 340),
    ("drone", (13, 22), 0.6, 420),
    ("bird", (10, 15), 0.5, 90),
    ("plane", (22, 30), 0.35, 70),
]
TINY, SMALL, MEDIUM, LARGE, BIRD, PLANE = range(len(CAST))

# Where each model goes wrong, by frame and place in the cast. The retrained model gains by day
# what it loses at night, so its totals look as good as the released one's.
FAULTS = {
    "released": {
        ("day_01", TINY): "unseen",
        ("day_02", SMALL): "unsure",
        ("day_04", TINY): "unsure",
        ("day_05", MEDIUM): "confused",
        ("day_06", BIRD): "confused",
        ("day_07", TINY): "unseen",
        ("day_08", LARGE): "doubled",
        ("day_09", SMALL): "adrift",
        ("night_01", TINY): "unseen",
    },
    "retrained": {
        ("day_06", BIRD): "confused",
        ("day_07", TINY): "unseen",
        ("day_08", LARGE): "doubled",
        ("night_01", TINY): "unseen",
        ("night_02", SMALL): "unsure",
        ("night_04", SMALL): "adrift",
        ("night_05", MEDIUM): "confused",
        ("night_08", TINY): "unseen",
    },
    "yolo": {
        ("day_03", TINY): "unseen",
        ("day_06", BIRD): "confused",
        ("night_01", TINY): "unseen",
        ("night_07", PLANE): "doubled",
    },
}

# The videos have labels and results, but no image files. Each has its length in seconds, and the
# seconds in which each of its drones is in view.
FPS = 25
VIDEOS = {
    "clear_sky": (20, [(2, 12)]),
    "crossing": (20, [(1, 9), (5, 13)]),
    "treeline": (20, [(3, 15)]),
    "empty_fields": (1800, []),
    "empty_rooftops": (1800, []),
}

# Both models flicker: they miss a share of single frames, and see sparks that last one frame. The
# retrained one flickers less, so its totals are better. But it loses a drone in front of warm
# trees, and it locks on to a chimney. Those spans are in frames.
VIDEO_FAULTS = {
    "released": {"missed": 0.08, "sparks": 50, "lost": {}, "locked": {"empty_fields": [9120]}},
    "retrained": {
        "missed": 0.01,
        "sparks": 8,
        "lost": {"treeline": range(201, 256)},
        "locked": {"empty_fields": [9120], "empty_rooftops": [3051, 11726, 12301, 30476, 41201]},
    },
}
LOCKED_FRAMES = 15

# Two more videos are real files, as from a small 8-bit camera.
CAMERA_WIDTH, CAMERA_HEIGHT = 128, 96


class Box(NamedTuple):
    kind: str
    x: float
    y: float
    w: float
    h: float
    score: float = 1.0

    @property
    def voc_label(self):
        if self.kind != "drone":
            return self.kind
        return "UAV_S" if max(self.w, self.h) <= 10 else "UAV_L"

    @property
    def voc_corners(self):
        """The VOC devkit numbers pixels from 1 and includes both ends."""
        return self.x + 1, self.y + 1, self.x + self.w, self.y + self.h

    @property
    def yolo_row(self):
        centre = (self.x + self.w / 2) / WIDTH, (self.y + self.h / 2) / HEIGHT
        numbers = *centre, self.w / WIDTH, self.h / HEIGHT
        return " ".join([str(YOLO_CLASSES.index(self.kind)), *(f"{n:.6f}" for n in numbers)])


def place_objects(rng):
    """Each object gets a 64 px square of sky to itself."""
    squares = rng.sample(range(12), len(CAST))
    boxes = []
    for (kind, widths, aspect, _), square in zip(CAST, squares, strict=True):
        w = rng.randint(*widths)
        x, y = square % 4 * 64 + rng.randint(14, 48 - w), square // 4 * 64 + rng.randint(14, 36)
        boxes.append(Box(kind, x, y, w, round(w * aspect)))
    return boxes


def draw_frame(frame, boxes, rng):
    """16-bit counts: a sky that warms towards the horizon, clouds, warm blobs and sensor noise."""
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    by_day = frame.startswith("day")
    counts = (8200 if by_day else 7400) + 0.8 * y
    for _ in range(5):
        distance = np.hypot((x - rng.uniform(0, WIDTH)) / 60, (y - rng.uniform(0, HEIGHT)) / 20)
        counts += (70 if by_day else 25) * np.exp(-(distance**2))
    for box, (*_, heat) in zip(boxes, CAST, strict=True):
        distance = np.hypot((x - box.x) / box.w * 2 - 1, (y - box.y) / box.h * 2 - 1)
        counts += heat * rng.uniform(0.45, 1.3) * np.exp(-(distance**3))
    counts += np.random.default_rng(rng.getrandbits(32)).normal(0, 3, counts.shape)
    return Image.fromarray(counts.round().astype(np.uint16))


def detect(truth, fault, rng):
    """What a model reports for one object: a slightly wrong box, unless it has a fault there."""
    x, y, w, h = (round(value + rng.uniform(-0.5, 0.5), 1) for value in truth[1:5])
    box = Box(truth.kind, x, y, w, h, round(rng.uniform(0.6, 0.95), 2))
    return {
        None: [box],
        "unseen": [],
        "unsure": [box._replace(score=round(rng.uniform(0.3, 0.39), 2))],
        "adrift": [box._replace(y=truth.y + truth.h + 0.5)],
        "confused": [box._replace(kind="drone" if truth.kind == "bird" else "bird")],
        "doubled": [box, box._replace(x=round(x + 2, 1), score=0.5)],
    }[fault]


def cloud(rng):
    """A faint false detection. An export that is cut at a low score is full of these."""
    x, y = rng.randrange(WIDTH - 8), rng.randrange(8)
    return Box("drone", x, y, 6, 4, round(rng.uniform(0.02, 0.2), 2))


def run_model(model, scenes):
    rng = random.Random(f"{SEED} {model}")
    return {
        frame: [
            box
            for place, truth in enumerate(truths)
            for box in detect(truth, FAULTS[model].get((frame, place)), rng)
        ]
        for frame, truths in scenes.items()
    }


def fly(spans, rng):
    """Gives (frame, track, box) for drones that cross the frame in a straight line."""
    for track, (start, stop) in enumerate(spans, 1):
        frames, w = range(start * FPS + 1, stop * FPS + 1), rng.randint(10, 14)
        y, climb = 60 * track + rng.uniform(-10, 10), rng.uniform(-20, 20)
        for step, frame in enumerate(frames):
            part = step / len(frames)
            yield frame, track, Box("drone", round(20 + 200 * part), round(y + climb * part), w, 8)


def watch(model, video, truths):
    """Gives (frame, box) for what a model reports in one video."""
    rng, faults = random.Random(f"{SEED} {model} {video}"), VIDEO_FAULTS[model]
    for frame, _, truth in truths:
        if frame not in faults["lost"].get(video, ()) and rng.random() > faults["missed"]:
            yield frame, *detect(truth, None, rng)
    for frame in rng.sample(range(1, VIDEOS[video][0] * FPS), faults["sparks"]):
        yield frame, cloud(rng)._replace(score=round(rng.uniform(0.1, 0.7), 2))
    for start in faults["locked"].get(video, ()):
        for frame in range(start, start + LOCKED_FRAMES):
            yield frame, *detect(Box("drone", 181, 164, 9, 7), None, rng)


def voc_xml(frame, boxes):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    yield "<annotation>"
    yield f"  <filename>{frame}.png</filename>"
    yield f"  <size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>1</depth></size>"
    for box in boxes:
        bndbox = corners.format(*box.voc_corners)
        yield f"  <object><name>{box.voc_label}</name><bndbox>{bndbox}</bndbox></object>"
    yield "</annotation>"


def voc_results(label, detections):
    for frame, boxes in detections.items():
        for box in boxes:
            if box.voc_label == label:
                yield " ".join([frame, f"{box.score:.2f}", *(f"{n:.1f}" for n in box.voc_corners)])


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), newline="\n")


def write_csv(path, header, rows):
    write(path, [header, *(",".join(map(str, row)) for row in rows)])


def write_videos(data, predictions):
    rng = random.Random(f"{SEED} videos")
    flights = {video: sorted(fly(spans, rng)) for video, (_, spans) in VIDEOS.items()}
    lengths = [(video, seconds * FPS, FPS) for video, (seconds, _) in VIDEOS.items()]
    write_csv(data / "videos.csv", "video,frames,fps", lengths)
    labels = [(name, at, track, *box[:5]) for name in VIDEOS for at, track, box in flights[name]]
    write_csv(data / "labels.csv", "video,frame,track,class,x,y,w,h", labels)
    for model in VIDEO_FAULTS:
        for video, truths in flights.items():
            rows = [(frame, *box) for frame, box in sorted(watch(model, video, truths))]
            write_csv(predictions / f"{model}/{video}.csv", "frame,class,x,y,w,h,score", rows)


def draw_sky(frame, drone):
    """8-bit grey: a cloud that drifts, and perhaps a drone that grows brighter."""
    y, x = np.mgrid[:CAMERA_HEIGHT, :CAMERA_WIDTH] + 0.5
    grey = 40 + 0.2 * y + 25 * np.exp(-(np.hypot((x - frame / 2) / 40, (y - 30) / 15) ** 2))
    if drone:
        distance = np.hypot((x - drone.x) / drone.w * 2 - 1, (y - drone.y) / drone.h * 2 - 1)
        grey += min(5 * frame - 45, 160) * np.exp(-(distance**3))
    return grey.round().astype(np.uint8)


def write_camera(folder):
    """Writes two H.264 files, and the labels of the one that has a drone."""
    import av

    drones = {frame: Box("drone", frame + 1, 70 - frame // 3, 8, 6) for frame in range(26, 101)}
    labels = [("flyby", frame, "UAV", *box[1:5]) for frame, box in drones.items()]
    write_csv(folder / "labels.csv", "video,frame,class,x,y,w,h", labels)
    for name, seconds, in_view in (("flyby", 5, drones), ("empty_sky", 8, {})):
        with av.open(str(folder / f"{name}.mp4"), "w") as video:
            stream = video.add_stream("libx264", FPS, width=CAMERA_WIDTH, height=CAMERA_HEIGHT)
            for frame in range(1, seconds * FPS + 1):
                sky = av.VideoFrame.from_ndarray(draw_sky(frame, in_view.get(frame)), "gray")
                video.mux(stream.encode(sky))
            video.mux(stream.encode())


def main(folder):
    rng = random.Random(SEED)
    scenes = {frame: place_objects(rng) for frame in FRAMES}
    data, predictions = folder / "data", folder / "predictions"
    (data / "images").mkdir(parents=True, exist_ok=True)
    write(data / "data.yaml", ["val: images", f"names: [{', '.join(YOLO_CLASSES)}]"])
    for frame, boxes in scenes.items():
        draw_frame(frame, boxes, rng).save(data / f"images/{frame}.png", optimize=True)
        write(data / f"Annotations/{frame}.xml", voc_xml(frame, boxes))
        write(data / f"labels/{frame}.txt", [box.yolo_row for box in boxes])
    for model in ("released", "retrained"):
        detections = run_model(model, scenes)
        for label in ("UAV_S", "UAV_L", "bird", "plane"):
            write(predictions / f"{model}/{label}.txt", voc_results(label, detections))
    for frame, boxes in run_model("yolo", scenes).items():
        boxes.append(cloud(rng))
        write(predictions / f"yolo/{frame}.txt", [f"{box.yolo_row} {box.score}" for box in boxes])
    write_videos(data / "video", predictions / "video")
    write_camera(data / "camera")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
