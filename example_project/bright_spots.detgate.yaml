# No predictions file: the gate runs the detector in bright_spots.py on every frame.
truth:
  format: voc
  path: data/Annotations
  images: data/images
  pixels: inclusive
predictions:
  fixture: bright_spot_detector # in conftest.py
  input: array                  # its callable gets pixels, not a path
  names: [UAV]
  depends_on: bright_spots.py   # results are cached until this file or a frame changes
min_score: 0.58

classes:
  UAV: [UAV_S, UAV_L]
ignore_classes: [bird, plane]   # so a spot on one of these is a false positive
sizes:
  small: {max_side: 10}
  large: rest
match:
  iou: 0.5
  sizes:
    small: {center_distance: 2} # IoU says little about a 4 px target

gates:
  - class: UAV
    size: each
    max_miss_rate: 10%
  - class: UAV
    max_fppi: 0.1
