"""Small synthetic sets of videos, which the sample files in `samples` were written from."""

GATES = """
min_score: 0.25
gates: [{max_new_misses: 0, max_new_false_positives: 0, max_ap_decrease: 0}]
"""
MOT_TRUTH = "".join(f"{frame},1,{10 + frame},20,8,6,1,1,1\n" for frame in range(1, 5))
MOT_RESULTS = """\
2,-1,12.1,20.2,8.1,6,0.8,-1,-1,-1
1,-1,90,90,5,5,0.8,-1,-1,-1
1,-1,11,20,8,6.25,0.9,-1,-1,-1
4,-1,14,20,8,6,0.1,-1,-1,-1
"""
CVAT_BOX = '<box frame="%d" outside="0" xtl="10" ytl="20" xbr="18" ybr="26"/>'
CVAT_TRUTH = (
    "<annotations><version>1.1</version><meta><task><name>sky</name><size>6</size>"
    "<mode>interpolation</mode><start_frame>0</start_frame><stop_frame>5</stop_frame>"
    "<labels><label><name>UAV</name></label></labels></task></meta>"
    f'<track id="0" label="UAV">{"".join(CVAT_BOX % frame for frame in range(4))}</track>'
    "</annotations>"
)
FRAMES = [f"{video}_{frame}" for video in ("dawn", "dusk") for frame in (8, 9, 10, 11)]

SETS = {
    "mot": {
        "gate.detgate.yaml": "truth: {format: mot, path: train}\n"
        "predictions: {format: mot, path: results}" + GATES,
        "train/sky/seqinfo.ini": "[Sequence]\nseqLength=6\nframeRate=25\n",
        "train/sky/gt/gt.txt": MOT_TRUTH,
        "train/sky-2/gt/gt.txt": MOT_TRUTH,
        "results/sky.txt": MOT_RESULTS,
        "results/sky-2.txt": MOT_RESULTS,
    },
    "lone-mot": {
        "gate.detgate.yaml": "truth: {format: mot, path: gt.txt}\n"
        "predictions: {format: mot, path: det.txt}" + GATES,
        "gt.txt": MOT_TRUTH,
        "det.txt": MOT_RESULTS,
    },
    "cvat": {
        "gate.detgate.yaml": "truth: {format: cvat, path: annotations.xml}\npredictions: "
        "{format: table, path: found.txt, columns: [image, class, score, x, y, w, h]}" + GATES,
        "annotations.xml": CVAT_TRUTH,
        "found.txt": "frame_000005 UAV 0.8 50 50 4 4\nframe_000000 UAV 0.8 10.1 20 8 6\n"
        "frame_000001 UAV 0.7 10 20 8 6\nframe_000002 UAV 0.1 10 20 8 6\n",
    },
    "sequence": {
        "gate.detgate.yaml": "truth: {format: yolo, path: labels, names: [UAV], image_size: "
        "[640, 512]}\npredictions: {format: yolo, path: found}\nsequence: '(.*)_\\d+'" + GATES,
        **{f"labels/{frame}.txt": "0 0.5 0.5 0.02 0.02\n" for frame in FRAMES},
        **{f"found/{frame}.txt": "0 0.500123 0.5 0.02 0.021 0.8\n" for frame in FRAMES[2:]},
        "found/dawn_8.txt": "0 0.1 0.1 0.02 0.02 0.8\n",
    },
}
