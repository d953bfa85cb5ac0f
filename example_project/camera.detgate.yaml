# The detector runs on the frames of two video files. They give the lengths and the frame rate.
truth:
  format: table
  path: data/camera/labels.csv
  columns: [video, frame, class, x, y, w, h]
  videos: data/camera
  absent: background            # empty_sky.mp4 has no labels, so any detection in it is false
predictions:
  fixture: bright_spot_detector
  names: [UAV]
  depends_on: bright_spots.py
min_score: 0.5

match: {center_distance: 2}
video:
  confirm: 3 of 5

gates:
  - max_missed_targets: 0
    max_time_to_detect: 500ms
    max_dropout: 300ms
    max_false_alarms_per_hour: 2
