"""Small ONNX graphs whose boxes are known by construction."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEIGHT = 96, 64
CELLS = sum((WIDTH // stride) * (HEIGHT // stride) for stride in (8, 16, 32))
SCORE = 0.8


class Graph:
    def __init__(self):
        self.nodes, self.constants = [], []

    def __call__(self, operator, *inputs, **attributes):
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"node{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def constant(self, value):
        value = value if isinstance(value, np.ndarray) else np.asarray(value, np.float32)
        self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def save(
        self,
        path,
        output,
        shape,
        metadata=None,
        dtype=TensorProto.FLOAT,
        extra_inputs=(),
        **options,
    ):
        """The output is one value, or a map from names to values."""
        named = output if isinstance(output, dict) else {"output0": output}
        self.nodes += [helper.make_node("Cast", [named[name]], [name], to=dtype) for name in named]
        inputs = [helper.make_tensor_value_info("images", dtype, shape)]
        inputs += [helper.make_tensor_value_info(*extra) for extra in extra_inputs]
        outputs = [helper.make_tensor_value_info(name, dtype, None) for name in named]
        graph = helper.make_graph(self.nodes, "detector", inputs, outputs, self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 12)], ir_version=8)
        helper.set_model_props(model, {key: str(value) for key, value in (metadata or {}).items()})
        onnx.save(model, str(path), **options)


def constant_model(path, output, metadata=None, shape=(1, 3, HEIGHT, WIDTH), **options):
    """Gives the same output for every image. Several outputs are a map from their names."""
    graph = Graph()
    zero = graph(
        "Mul", graph("ReduceMax", graph("Cast", "images", to=TensorProto.FLOAT), keepdims=0), 0
    )
    named = output if isinstance(output, dict) else {"output0": output}
    batch = shape[0] if isinstance(shape[0], int) else 1
    outputs = {name: graph("Add", zero, [value] * batch) for name, value in named.items()}
    graph.save(path, outputs, shape, metadata, **options)


def scored_model(path, boxes, scores, labels):
    """Scales corners by a second input of [width, height], as RT-DETR's own exports do."""
    graph = Graph()
    sizes = graph("Cast", "orig_target_sizes", to=TensorProto.FLOAT)
    outputs = {
        "labels": graph.constant([labels]),
        "boxes": graph("Mul", graph("Concat", sizes, sizes, axis=1), [boxes]),
        "scores": graph.constant([scores]),
    }
    extra = ("orig_target_sizes", TensorProto.INT64, ["batch", 2])
    graph.save(path, outputs, ("batch", 3, HEIGHT, WIDTH), extra_inputs=[extra])


def colour_finder(path, layout, metadata=None, shape=(1, 3, HEIGHT, WIDTH), **options):
    """Boxes what is bright in each channel, as class 0 for red, 1 for green and 2 for blue.

    It finds them only if it is fed the range, channel order and padding of its layout.
    """
    graph, channels = Graph(), shape[1]
    pixels = graph("Cast", "images", to=TensorProto.FLOAT)
    bright = graph("Greater", pixels, 150 if layout == "yolox" else 150 / 255)
    bright = graph("Cast", bright, to=TensorProto.FLOAT)

    def edge(across, last):
        profile = graph("ReduceMax", bright, axes=[across], keepdims=0)
        index = graph("ArgMax", profile, axis=2, select_last_index=last)
        return graph("Add", graph("Cast", index, to=TensorProto.FLOAT), last)

    low, high = (graph("Concat", edge(2, last), edge(3, last), axis=2) for last in (0, 1))
    present = graph("ReduceMax", graph("ReduceMax", bright, axes=[3], keepdims=0), axes=[2])
    if (
        layout != "end-to-end"
    ):  # With unused nodes, onnxruntime 1.17 goes wrong from its second run.
        centre, size = graph("Mul", graph("Add", low, high), 0.5), graph("Sub", high, low)
    one_hot = np.eye(channels, dtype=np.float32)

    def scaled(factor):
        return graph("Mul", present, factor)

    if layout == "end-to-end":
        classes = scaled([[channel] for channel in range(channels)])
        rows = graph("Concat", low, high, scaled(SCORE), classes, axis=2)
    elif layout == "yolov8":
        rows = graph("Concat", centre, size, scaled(SCORE * one_hot), axis=2)
        rows = graph("Transpose", rows, perm=[0, 2, 1])
    elif layout == "yolov5":
        rows = graph("Concat", centre, size, scaled(0.9), scaled(SCORE / 0.9 * one_hot), axis=2)
    else:
        # One cell of each stride answers for one channel, and the channels arrive as BGR.
        strides, cells, row_of_cell = [[8], [16], [32]], [[5, 2], [1, 3], [2, 1]], [29, 115, 125]
        offset = graph("Sub", graph("Div", centre, strides), cells)
        log_size = graph("Log", graph("Div", size, strides))
        scores = scaled(0.9), scaled(SCORE / 0.9 * one_hot[::-1])
        rows = graph("Concat", offset, log_size, *scores, axis=2)
        rows = graph("MatMul", np.eye(CELLS, dtype=np.float32)[:, row_of_cell], rows)
    graph.save(path, rows, shape, metadata, **options)
