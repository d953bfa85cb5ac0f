"""TrackEval's CLEAR on every core, at its fastest settings. It writes its counts to a file.

python -m benchmarks.trackeval_clear TRUTH RESULTS
"""

import json
import os
import sys
from pathlib import Path

import trackeval

_OFF = [
    "PRINT_RESULTS", "PRINT_CONFIG", "TIME_PROGRESS", "LOG_ON_ERROR",
    "OUTPUT_SUMMARY", "OUTPUT_DETAILED", "PLOT_CURVES",
]  # fmt: skip


def main(truth, results):
    cores = {"USE_PARALLEL": True, "NUM_PARALLEL_CORES": os.cpu_count()}
    evaluator = trackeval.Evaluator(dict.fromkeys(_OFF) | cores)
    dataset = trackeval.datasets.MotChallenge2DBox(
        {
            "GT_FOLDER": truth,
            "SEQ_INFO": dict.fromkeys(sorted(os.listdir(truth))),
            "TRACKERS_FOLDER": results.parent,
            "TRACKERS_TO_EVAL": [results.name],
            "TRACKER_SUB_FOLDER": "",
            "SKIP_SPLIT_FOL": True,
            "DO_PREPROC": False,  # It looks for distractors, and this data has none.
        }
    )
    found, _ = evaluator.evaluate([dataset], [trackeval.metrics.CLEAR()])
    clear = found[dataset.get_name()][results.name]["COMBINED_SEQ"]["pedestrian"]["CLEAR"]
    values = {"all::max_misses": clear["CLR_FN"], "all::max_false_positives": clear["CLR_FP"]}
    Path("answer.json").write_text(json.dumps({"values": values}, default=int))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
