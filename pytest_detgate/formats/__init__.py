"""The formats of label and detection files, each with a reader from files to plain data.

To add a format, write one module with ``read`` and ``recognise``, and add one row to the table
below. The spec, its JSON Schema and `detgate init` all take the formats from this table.
"""

from __future__ import annotations

from pytest_detgate.formats.format import CORNER_AND_SIZE, CORNERS, Format

# `detgate init` takes the first format that recognises a file, so the most general comes last.
_TABLE_OF_FORMATS = (
    Format(
        name="voc",
        suffixes=(".xml",),
        description="XML files of <annotation>",
        one_file_per="image",
        keys=("pixels",),
        has_attributes=True,
        ambiguous_pixels=True,
    ),
    Format(
        name="voc-results",
        suffixes=(".txt", ""),
        description="a file per class, with rows of image, score and corners",
        one_file_per="class",
        columns=("image", "score", *CORNERS),
        keys=("pixels",),
        results_for="voc",
        ambiguous_pixels=True,
    ),
    Format(
        name="yolo",
        suffixes=(".txt",),
        description="rows of a class id and fractions of the image",
        one_file_per="image",
        columns=("class", "cx", "cy", "w", "h", "score"),
        keys=("columns", "split", "keypoints", "track_ids"),
        normalized=True,
        absent_is_background=True,
        ids_count_from_zero=True,
        duplicates_dropped_by="Ultralytics",
    ),
    Format(
        name="cvat",
        suffixes=(".xml",),
        description="XML of <annotations>",
        one_file_per="set",
        keys=("pixels",),
        has_attributes=True,
        has_unlabelled_images=True,
        first_frame=0,
    ),
    Format(
        name="anti-uav",
        suffixes=(".json", ".txt"),
        description="one box or none for each frame of a video",
        one_file_per="video",
        columns=CORNER_AND_SIZE,
        keys=("class",),
        first_frame=1,
        has_a_row_per_frame=True,
    ),
    Format(
        name="label-studio",
        suffixes=(".json",),
        description="JSON of Label Studio's tasks",
        one_file_per="set",
        keys=("class",),
        has_attributes=True,
        has_unlabelled_images=True,
    ),
    Format(
        name="masks",
        suffixes=(".png",),
        description="PNG files that are mostly black",
        one_file_per="image",
        keys=("class", "threshold"),
    ),
    Format(
        name="labelme",
        suffixes=(".json",),
        description="JSON files with shapes",
        one_file_per="image",
        keys=("pixels",),
        has_attributes=True,
    ),
    Format(
        name="coco",
        suffixes=(".json",),
        description="JSON with COCO's keys",
        one_file_per="set",
        columns=CORNER_AND_SIZE,
        keys=("image_ids", "crowds"),
        has_attributes=True,
        declares_class_ids=True,
        read_by_pycocotools=True,
    ),
    Format(
        name="kitti",
        suffixes=(".txt",),
        description="rows of a class and KITTI's 14 numbers",
        one_file_per="image",
        keys=("pixels", "frame_step"),
        ignores_case=True,
        forgives_low_detections=True,
        has_attributes=True,
        first_frame=0,
    ),
    Format(
        name="visdrone",
        suffixes=(".txt",),
        description="rows of box, score, category, truncation and occlusion",
        one_file_per="image",
        columns=CORNER_AND_SIZE,
        keys=("frame_step",),
        has_attributes=True,
        first_frame=1,
        meaning_of_id_zero="an ignored region",
        names_change_reading=True,
    ),
    Format(
        name="mot",
        suffixes=(".txt", ".csv"),
        description="rows of frame, track and box",
        one_file_per="video",
        columns=CORNER_AND_SIZE,
        keys=("class", "frame_step", "pixels"),
        has_attributes=True,
        first_frame=1,
        names_change_reading=True,
    ),
    Format(
        name="drone-vs-bird",
        suffixes=(".txt",),
        description="rows of a frame, a count and that many boxes",
        one_file_per="video",
        columns=CORNER_AND_SIZE,
        first_frame=0,
    ),
    Format(
        name="table",
        suffixes=(".txt", ".csv", ".tsv"),
        description="rows of text",
        one_file_per="image",
        keys=("columns", "normalized", "class", "pixels", "frame_step"),
        needs_columns=True,
        first_frame=1,
    ),
)

FORMATS = {row.name: row for row in _TABLE_OF_FORMATS}

FORMAT_OF_COLUMNS = FORMATS["table"]
"""`detgate init` chooses this format when it is told the columns."""
FORMAT_OF_DATA_YAML = FORMATS["yolo"]
"""`detgate init` chooses this format when it is given a data.yaml."""
MODEL_OUTPUT = Format(
    name="model",
    suffixes=(),
    description="the output of a model that is run",
    one_file_per="set",
    columns=(*CORNERS, "score", "class"),
)
"""A source that runs a model has no files. This answers the same questions for it."""
