"""Input past a limit is refused by name, within 1 GB and 10 seconds."""

import os
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

from tests.formats.samples import (
    COCO,
    COCO_OUT,
    TABLE,
    VOC,
    YOLO,
    T,
    coco_file,
    plus,
    voc_file,
    voc_object,
)
from tests.formats.test_label_studio import LABEL_STUDIO
from tests.formats.test_masks import MASKS, png
from tests.formats.test_other_formats import CVAT, LABELME, MOT, VISDRONE

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
import pytest_detgate
print(pytest_detgate.evaluate(sys.argv[1]).gates[0].message)
"""
ENTITIES = '<!ENTITY e0 "uav">' + "".join(
    f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12)
)
ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))


def png_header(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT")


# A number in place of a file's content is its size, with nothing written.
CASES = {
    "file size": ([COCO], {"truth.json": 3_000_000_000}, "limit of 2,000,000,000 bytes"),
    "voc size": ([VOC], {"truth/a.xml": 60_000_000}, "limit of 50,000,000 bytes"),
    "line length": ([TABLE], {"truth/a.txt": 200_000_000}, "limit of 1,000,000 characters"),
    "voc nesting": (
        [VOC],
        {"truth/a.xml": "<annotation>" + "<a>" * 1_000_000},
        "limit of 256 levels",
    ),
    "cvat nesting": (
        [CVAT],
        {"truth.xml": "<annotations>" + "<a>" * 1_000_000},
        "limit of 256 levels",
    ),
    "entities": (
        [VOC],
        {"truth/a.xml": f"<!DOCTYPE a [{ENTITIES}]>{voc_file(voc_object('&e11;'))}"},
        "entity",
    ),
    "coco nesting": (
        [COCO, COCO_OUT],
        {"truth.json": coco_file(), "out.json": '[{"a":' * 1_000_000},
        "limit for JSON",
    ),
    "labelme nesting": ([LABELME], {"truth/a.json": '{"a":' * 1_000_000}, "limit for JSON"),
    "aliases": (
        [plus(YOLO, "names: d.yaml")],
        {"truth/a.txt": T, "d.yaml": ALIASES},
        "limit of 500,000",
    ),
    "image file": (
        [plus(YOLO, "images: a.png")],
        {"truth/a.txt": T, "a.png": png_header(50_000)},
        "limit of 175,000,000 pixels",
    ),
    "label-studio nesting": (
        [LABEL_STUDIO],
        {"truth.json": '[{"a":' * 1_000_000},
        "limit for JSON",
    ),
    "label-studio problems": ([LABEL_STUDIO], {"truth.json": [{}] * 300_000}, "299,999 more like"),
    "mask size": ([MASKS], {"truth/a.png": png_header(10_000)}, "limit of 50,000,000 pixels"),
    "mask objects": (
        [MASKS],
        {"truth/a.png": png(np.tile([[True, False], [False, False]], (3_500, 3_500)))},
        "limit of 100,000 objects",
    ),
    "frames": (
        [MOT],
        {f"truth/{n}.txt": "999999,1,1,1,1,1" for n in range(99)},
        "limit of 25,000,000",
    ),
    "regions": ([VISDRONE], {"truth/a.txt": "0,0,1,1,0,0,0,0\n" * 50_000}, "limit of 500 ignored"),
    "coordinates": ([TABLE], {"truth/a.txt": "uav 0 0 1e300 1e300"}, "limit of 1,000,000,000"),
    "problems": ([TABLE], {"truth/a.txt": "uav a b c 1\n" * 300_000}, "899,995 more like these"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
@pytest.mark.parametrize("case", CASES)
def test_refused_quickly(data, project, case):
    sources, files, expected = CASES[case]
    for name, content in files.items():
        data.write({name: "" if isinstance(content, int) else content})
        if isinstance(content, int):
            os.truncate(project.path / name, content)
    command = [sys.executable, "-c", CAPPED, data.spec(*sources)]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert expected in run.stdout, run.stderr
