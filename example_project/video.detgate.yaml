# A drone detector that watches video: its requirements are in time, not in frames.
truth:
  format: table
  path: data/video/labels.csv
  columns: [video, frame, track, class, x, y, w, h]
  absent: background            # an hour of footage has no drone, and so no labels
predictions:
  format: table
  path: predictions/video/released
  columns: [frame, class, x, y, w, h, score]
metadata: data/video/videos.csv # the length and the frame rate of each video
min_score: 0.4

video:
  confirm: 3 of 5               # the operator is called for 3 detections in 5 frames

gates:
  # No worse per frame than the released model, which is in video.detgate.baseline.json.
  - max_miss_rate_increase: 0%
    max_false_positives_increase: 0
  # What the operator was promised.
  - max_missed_targets: 0
    max_time_to_detect: 1s
    max_dropout: 500ms
    max_false_alarms_per_hour: 2
