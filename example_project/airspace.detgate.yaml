# A YOLO model with three classes, on the same frames: labels from a data.yaml, one file per image.
truth:
  format: yolo
  path: data/data.yaml
predictions:
  format: yolo
  path: predictions/yolo
min_score: 0.25
match:
  iou: 0.5

gates:
  - class: each
    min_recall: 90%
    min_precision: 90%
  - min_ap: 90%                 # the mean over the classes
