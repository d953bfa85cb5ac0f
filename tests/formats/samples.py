"""Sources to put in a spec, and small files for them."""

T, F = "0 .5 .5 .2 .2", "0 .1 .1 .1 .1"
"""YOLO rows. In an image of 100x100, T is 40 40 60 60."""

YOLO = "{format: yolo, path: truth, image_size: [100, 100]}"
YOLO_OUT = "{format: yolo, path: out}"
VOC = "{format: voc, path: truth, pixels: edges}"
COCO = "{format: coco, path: truth.json}"
COCO_OUT = "{format: coco, path: out.json}"
TABLE = "{format: table, path: truth, columns: [class, x1, y1, x2, y2]}"
TABLE_OUT = "{format: table, path: out, columns: [class, score, x1, y1, x2, y2]}"


def plus(source, keys):
    return f"{source[:-1]}, {keys}}}"


def voc_object(name="uav", box=(0, 0, 10, 10), more=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
    return f"<object><name>{name}</name>{more}<bndbox>{corners}</bndbox></object>"


def voc_file(*objects, size=(100, 100)):
    """The first object is on line 3."""
    head = f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    return head + "".join(f"{text}\n" for text in objects) + "</annotation>\n"


def coco_row(image=1, category=1, bbox=(0, 0, 10, 10), **more):
    return {"image_id": image, "category_id": category, "bbox": list(bbox), **more}


def coco_file(*rows, images=("a.jpg",), categories=("uav",), first=1):
    return {
        "images": [
            {"id": number, "file_name": name, "width": 100, "height": 100}
            for number, name in enumerate(images, first)
        ],
        "categories": [{"id": n, "name": name} for n, name in enumerate(categories, first)],
        "annotations": [{"id": number, **row} for number, row in enumerate(rows, first)],
    }
