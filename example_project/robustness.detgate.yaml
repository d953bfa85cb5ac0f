# The detector under noise and under low contrast, each against its own run on clean frames.
truth:
  format: voc
  path: data/Annotations
  images: data/images
  pixels: inclusive
baseline:
  fixture: bright_spot_detector
  input: array
  names: [UAV]
  depends_on: bright_spots.py
candidates:
  noise:
    fixture: bright_spot_detector
    transform: sensor_noise     # in conftest.py
    names: [UAV]
    depends_on: bright_spots.py
  haze:
    fixture: bright_spot_detector
    transform: low_contrast
    names: [UAV]
    depends_on: bright_spots.py
min_score: 0.58

classes:
  UAV: [UAV_S, UAV_L]
ignore_classes: [bird, plane]
sizes:
  small: {max_side: 10}
  large: rest
match:
  iou: 0.5
  sizes:
    small: {center_distance: 2}

gates:
  - class: UAV
    size: each
    max_miss_rate_increase: 20%
  - class: UAV
    max_false_positives_increase: 2
