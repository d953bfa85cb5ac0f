"""Whatever is done to a file, reading it ends in a result or in a DataError."""

import os
import random
import re

import pytest

from pytest_detgate.core.errors import DataError
from pytest_detgate.dataset import Loader
from pytest_detgate.dataset.fingerprint import fingerprint
from pytest_detgate.dataset.slices import with_slices_and_videos
from pytest_detgate.spec import load_spec
from tests.formats.samples import (
    COCO,
    COCO_OUT,
    TABLE,
    TABLE_OUT,
    VOC,
    YOLO,
    YOLO_OUT,
    T,
    coco_file,
    coco_row,
    plus,
    voc_file,
    voc_object,
)
from tests.formats.test_coco_dialects import lvis_file, mask_row
from tests.formats.test_label_studio import LABEL_STUDIO, LABEL_STUDIO_OUT, RECTANGLE, result, task
from tests.formats.test_masks import BINARY, MASKS, MASKS_OUT, png
from tests.formats.test_other_formats import (
    CORNERS,
    CVAT,
    KITTI,
    LABELME,
    MOT,
    VISDRONE,
    cvat_file,
    kitti_row,
    predictions,
)
from tests.formats.test_shapes import DUMPED, LEFT, cvat_video
from tests.formats.test_tables import HEADER, NAMED
from tests.formats.test_video_formats import ANTI_UAV, DRONE_VS_BIRD, VIDEO_TABLE
from tests.formats.test_yolo import POLYGON, POSE, image_file

CASES = int(os.environ.get("DETGATE_FUZZ_CASES", "1500"))
OCCLUSION = "count_if: {min_side: 2, attributes: {occlusion: [0]}, lacking: ignore}"
TRACK = (
    "<annotations><meta><task><size>3</size><start_frame>0</start_frame></task></meta>"
    f'<track label="uav"><box frame="1" outside="0" {CORNERS} rotation="9"/></track></annotations>'
)
SHAPES = (
    f'<box label="uav" {CORNERS}><attribute name="occlusion">0</attribute></box>'
    '<polygon label="bird" points="1,2;3,4;5,1"/><ellipse label="uav" cx="9" cy="9" rx="2" ry="3"/>'
    '<mask label="uav" group_id="1" rle="1, 2, 1" left="1" top="1" width="2" height="2"/>'
)
CIRCLE = {
    "label": "uav",
    "points": [[5, 5], [9, 9]],
    "shape_type": "circle",
    "flags": {},
    "group_id": 1,
    "score": 1,
}
DOCUMENT = coco_file(
    coco_row(area=9, iscrowd=0, occlusion=0), coco_row(2, 2), images="ab", categories="xy"
)
TRACKED = {"occluded": False, "rotation": 30, "track_id": 1, "keyframe": True, "outside": False}
OUTLINES = {"poly": [1, 1, 9, 9], "rbox": [5, 5, 4, 2, 0.5], "segmentation": [[1, 1, 9, 9]]}
GROUPED_TRACKS = cvat_video(*[('group_id="1"', LEFT, "HHo")] * 2, meta="job", dumped=DUMPED)
REGIONS = [
    result(shape=RECTANGLE | {"rotation": 30}, score=0.9),
    result("polygon", {"points": [[1, 1], [9, 9]]}, labels=(), id="p", score=0.9),
    result("labels", {}, id="p"),
]

SCENES = {
    "voc": (
        (
            plus(VOC, f"list: val.txt, {OCCLUSION}"),
            "{format: voc-results, path: out, pixels: inclusive}",
        ),
        {
            "truth/a.xml": voc_file(
                voc_object(more="<occlusion>0</occlusion>"), voc_object("bird")
            ),
            "truth/b.xml": '<?xml version="1.0"?>'
            + voc_file(voc_object(more="<difficult>1</difficult>")),
            "val.txt": "a 1\nb -1\n",
            "out/uav.txt": "a 0.9 0 0 10 10\nb 0.5 1 1 5 5\n",
        },
    ),
    "yolo": (
        (plus(YOLO, "names: names.txt"), YOLO_OUT),
        {
            "truth/a.txt": f"{T}\n{POLYGON}",
            "names.txt": "uav\nbird",
            "out/a.txt": f"{T} .9 3\n{POLYGON} .5",
        },
    ),
    "data.yaml": (
        ("{format: yolo, path: data.yaml}", plus(YOLO_OUT, "list: val.txt")),
        {
            "data.yaml": "path: .\nval: [val.txt]\nnc: 1\nnames: {0: uav}\nkpt_shape: [3, 3]",
            "val.txt": "images/a.jpg",
            "images/a.jpg": image_file((8, 8), orientation=6),
            "labels/a.txt": POSE,
            "out/a.txt": f"{T} .9\n{T} .1",
        },
    ),
    "coco": (
        (plus(COCO, OCCLUSION), COCO_OUT),
        {"truth.json": DOCUMENT, "out.json": [coco_row(score=0.9), coco_row(2, 2, score=0.1)]},
    ),
    "coco documents": ((COCO, COCO_OUT), {"truth.json": DOCUMENT, "out.json": DOCUMENT}),
    "ultralytics": (
        (YOLO, plus(COCO_OUT, "first_id: 1")),
        {"truth/a.txt": T, "out.json": [coco_row("a", file_name="a.jpg", score=0.9)] * 2},
    ),
    "table": (
        (TABLE.replace("y2]", "y2, difficult]"), TABLE_OUT),
        {
            "truth/a.txt": "small uav 0 0 9 9\nbird 1 1 5 5 1",
            "out/a.txt": 'bird;0,9;1;1;5;5\n"small uav";1;0;0;9;9',
        },
    ),
    "named columns": (
        (NAMED, "{format: table, path: out.csv, columns: [image, score, x, y, w, h], class: uav}"),
        {
            "boxes.csv": f"Title\n{HEADER}\na.jpg,uav,0,0,9,9\nb.jpg,,,,,",
            "out.csv": "a,1,0,0,9,9\nb,1,0,0,9,9",
        },
    ),
    "cvat": (
        (plus(CVAT, OCCLUSION), predictions(CVAT)),
        dict.fromkeys(("truth.xml", "out.xml"), cvat_file(SHAPES)),
    ),
    "cvat tracks": ((CVAT, predictions(CVAT)), dict.fromkeys(("truth.xml", "out.xml"), TRACK)),
    "labelme": (
        (LABELME, predictions(LABELME)),
        {
            name: {"shapes": [CIRCLE] * 2, "imageWidth": 9}
            for name in ("truth/a.json", "out/a.json")
        },
    ),
    "drawn coco": (
        (plus(COCO, "crowds: objects"), COCO_OUT),
        {
            "truth.json": lvis_file(
                [mask_row(attributes=TRACKED), coco_row(attributes=TRACKED | {"track_id": 2})],
                [([2], [1])],
            ),
            "out.json": [
                {"image_id": 1, "category_id": 1, "score": 1, "category_name": "x", key: numbers}
                for key, numbers in OUTLINES.items()
            ],
        },
    ),
    "cvat groups": (
        (CVAT, predictions(CVAT)),
        dict.fromkeys(("truth.xml", "out.xml"), GROUPED_TRACKS["truth.xml"]),
    ),
    "label-studio": (
        (LABEL_STUDIO, LABEL_STUDIO_OUT),
        {
            "truth.json": [task(*REGIONS), task(image="s3://set/b.jpg")],
            "out.json": [task(*REGIONS, key="predictions")],
        },
    ),
    "masks": (
        (MASKS, plus(MASKS_OUT, "threshold: 0.5")),
        {"truth/a.png": png(BINARY["palette"]), "out/a.png": png(BINARY["16 bits"])},
    ),
    "kitti": (
        (plus(KITTI, OCCLUSION), predictions(KITTI)),
        {
            "truth/a.txt": "".join(
                kitti_row(name, "0 0 9 9") for name in ("Car", "Van", "DontCare")
            ),
            "out/a.txt": kitti_row("Car", "0 0 9 9", score=0.9) * 2,
        },
    ),
    "visdrone": (
        (plus(VISDRONE, OCCLUSION), predictions(VISDRONE)),
        {"truth/a.txt": "0,0,9,9,0,0,0,0\n5,5,9,9,1,4,0,0", "out/a.txt": "5,5,9,9,0.9,4,-1,-1"},
    ),
    "mot": (
        (MOT, predictions(MOT)),
        {
            "truth/v/gt/gt.txt": "1,1,1,1,9,9,1,1,1\n2,2,1,1,9,9,0,7,1",
            "truth/v/seqinfo.ini": "[Sequence]\nseqLength=3",
            "out/v.txt": "1,-1,1,1,9,9,0.9,-1,-1,-1\n3,-1,1,1,9,9,0.9,-1,-1,-1",
        },
    ),
    "anti-uav": (
        (ANTI_UAV, predictions(ANTI_UAV)),
        {
            "truth/a/IR_label.json": {"exist": [1, 0], "gt_rect": [[1, 1, 9, 9], []]},
            "truth/b.txt": "0,0,0,0\n1,1,9,9\n",
            "out/a_IR.txt": '{"res": [[0], [1, 1, 9.5, 9]]}',
            "out/b.txt": "1 1 9 9\n0 0 0 0",
        },
    ),
    "drone-vs-bird": (
        (DRONE_VS_BIRD, predictions(DRONE_VS_BIRD)),
        dict.fromkeys(
            ("truth/v.txt", "out/v.txt"), "0 0\n1 2 -1 1 9 9 drone 5 5 9 9 bird\n2 1 1 1 9 9 drone"
        ),
    ),
    "kitti video": (
        (plus(KITTI, "frame_step: 2"), predictions(KITTI)),
        {
            "truth/v.txt": f"0 1 {kitti_row('Van', '0 0 9 9')}"
            f"2 -1 {kitti_row('DontCare', '0 0 9 9')}2 2 {kitti_row('Car', '0 0 9 9')}",
            "out/v.txt": "".join(f"{n} 1 {kitti_row('Car', '0 0 9 9', score=1)}" for n in range(3)),
        },
    ),
    "visdrone video": (
        (VISDRONE, predictions(VISDRONE)),
        {
            "truth/v.txt": "2,0,0,0,9,9,0,0,0,0\n1,1,5,5,9,9,1,4,0,0",
            "out/v.txt": "1,-1,5,5,9,9,0.9,4,-1,-1",
        },
    ),
    "video table": (
        (
            plus(VIDEO_TABLE, "absent: background"),
            plus(YOLO_OUT, "names: [uav], image_size: [99, 99]"),
        ),
        {
            "truth.csv": "video,frame,track,x,y,w,h\na,1,1,0,0,9,9\na,3\nb.mp4,2,,0,0,9,9",
            "videos.csv": "video,fps,frames\na,25,3\nb,29.97,\nsky,,9",
            "out/a_1.txt": f"{T} .9",
        },
    ),
}
GARBAGE = [
    *(bytes([byte]) for byte in b'\0\xff\n\r\t ,;"<>&{}[]\\/.-%0'),
    *b'nan inf -1 0.5 99 1e308 1e999 -1e308 99999999999999999999999 null true [] {} "" "x"'.split(),
    *"é ² ٣ \ufeff \u2028 \\ud800 \\u0000 <!-- <a/> &#0;".encode().split(b" "),
]


def garble(content, rng):
    """Cuts, repeats, swaps or replaces a few fields, lines or bytes."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        pattern = rng.choice(
            [rb"[\w.-]+|.", rb'"[^"]*"|\[[^][]*\]|<[^>]*>|[\w.-]+|.', rb"[^\n]+|.", rb"."]
        )
        parts = re.findall(pattern, content, re.DOTALL) or [b""]
        here, there = rng.randrange(len(parts)), rng.randrange(len(parts))
        change = rng.randrange(8)
        if change == 0:
            parts[here], parts[there] = parts[there], parts[here]
        elif change == 1:
            del parts[here:]
        else:
            garbage = rng.choice(GARBAGE)
            choices = [
                b"",
                parts[here] * 2,
                parts[here] + garbage,
                rng.randbytes(1),
                garbage,
                garbage,
            ]
            parts[here] = choices[change - 2]
        content = b"".join(parts)
    return content


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scene", SCENES)
def test_garbled_files(data, project, scene):
    sources, files = SCENES[scene]
    rest = "metadata: videos.csv" * ("videos.csv" in files)
    assert data.write(files).read(*sources, rest=rest).detections
    spec, rng, endings = load_spec(data.spec(*sources, rest=rest)), random.Random(scene), set()
    for _ in range(-(-CASES // len(SCENES))):
        path = project.path / rng.choice(list(files))
        sound = path.read_bytes()
        path.write_bytes(garbled := garble(sound, rng))
        try:
            loader = Loader()
            fingerprint(with_slices_and_videos(spec, loader.dataset(spec)))
            loader.detections(spec, spec.predictions)
            endings.add("result")
        except DataError as error:
            endings.add("error")
            message = str(error)
        except Exception as error:
            raise AssertionError(f"{path.name}: {garbled!r}") from error
        else:
            message = ""
        assert message.replace("\n", "").isprintable(), garbled
        path.write_bytes(sound)
    assert endings == {"result", "error"}
