# The release gate of a drone detector: VOC labels and results, and a stored baseline.
truth:
  format: voc
  path: data/Annotations
  images: data/images
predictions:
  format: voc-results
  path: predictions/released
min_score: 0.4                  # the deployed confidence

classes:
  UAV: [UAV_S, UAV_L]           # two training labels, one real class
  bird: []
  plane: []
sizes:
  small: {max_side: 10}         # up to 10x10 px
  large: rest
slices:
  night: {images: "night_*"}
match:
  iou: 0.01                     # any real overlap puts the camera on the target

gates:
  - class: UAV
    size: small
    slice: [all, night]
    max_miss_rate: 12%
  - class: UAV
    size: large
    max_misses: 0
  - class: UAV
    max_false_positives: 4
  # No worse than the released model, whose detections are in drones.detgate.baseline.json.
  - class: UAV
    size: each
    slice: [all, night]
    max_misses_increase: 0
    max_false_positives_increase: 0
