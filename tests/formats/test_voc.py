import pytest

from tests.formats.samples import VOC, YOLO_OUT, T, plus, voc_file, voc_object

DEVKIT = "{format: voc, path: truth}", "{format: voc-results, path: out}"


def test_fractions_any_order_and_no_optional_children(data):
    box = "<bndbox><xmin>1.5</xmin><xmax> 11 </xmax><ymin>2</ymin><ymax>12</ymax></bndbox>"
    data.write({"truth/a.xml": voc_file(f"<object>{box}<name>\n uav </name></object>")})
    assert data.read(VOC).truths == ["a uav 1.5 2 11 12"]


def test_parts_are_not_objects(data):
    part = voc_object("head", (1, 1, 2, 2)).replace("object", "part")
    data.write({"truth/a.xml": voc_file(voc_object("person", more=part))})
    assert data.read(VOC).truths == ["a person 0 0 10 10"]


def test_difficult_stays_with_its_object_when_others_omit_it(data):
    flags = ["", "<difficult>1</difficult>", "<difficult/>", "<difficult>True</difficult>"]
    data.write({f"truth/{n}.xml": voc_file(voc_object(more=flag)) for n, flag in enumerate(flags)})
    assert data.read(VOC).set.truths.ignored.tolist() == [False, True, False, True]


@pytest.mark.parametrize(
    "name",
    [
        "UAV_S",
        "UAV_S.txt",
        "comp4_det_test_UAV_S.txt",
        "comp3_det_val_UAV_S.TXT",
        "comp4_6f1c0a52-1d7e-4c55-9b0e-0a1b2c3d4e5f_det_test_UAV_S.txt",
    ],
)
def test_results_are_named_after_their_class_and_inclusive(data, name):
    truth = voc_file(voc_object("UAV_S", (1, 1, 10, 10)))
    loaded = data.write({"truth/a.xml": truth, f"out/{name}": "a 0.9 1 1 10 10 \n\n"}).read(*DEVKIT)
    assert (loaded.truths, loaded.detections) == (["a UAV_S 0 0 10 10"], ["a UAV_S 0 0 10 10 0.9"])


def test_two_runs_of_results_in_one_folder(data):
    files = {f"out/comp4_det_{run}_uav.txt": "a 0.9 1 1 9 9" for run in ("test", "val")}
    assert "holds the class 'uav', and so does" in data.write(
        {"truth/a.xml": voc_file(), **files}
    ).error(*DEVKIT)


@pytest.mark.parametrize("name", ["small uav", "no", "010", "无人机"])
def test_names_are_kept_as_typed(data, name):
    data.write(
        {"truth/000123.xml": voc_file(voc_object(name)), f"out/{name}.txt": "000123 1 0 0 10 10"}
    )
    loaded = data.read(*DEVKIT, rest=f"classes: [{name}]")
    assert loaded.detections == [f"000123 {name} -1 -1 10 10 1"]


@pytest.mark.parametrize(
    ("declaration", "encoding", "keys"),
    [
        ('<?xml version="1.0" encoding="GBK"?>', "gbk", ""),
        ("<?xml version='1.0' encoding='UTF-8' standalone='yes'?>", "utf-8-sig", ""),
        ('\n\n<?xml version="1.0" ?>\n<!-- by a tool -->', "utf-8", ""),
        ('<?xml version="1.0" encoding="UTF-16"?>', "utf-16", ""),
        ('<!DOCTYPE annotation SYSTEM "missing.dtd">', "utf-8", ""),
        ("", "gbk", "encoding: gbk"),
        ('<?xml version="1.0" encoding="GBK"?>', "gbk", "encoding: gbk"),
        ('<?xml version="1.0" encoding="utf-8"?>', "utf-8-sig", "encoding: gbk"),
        ('<?xml version="1.0" encoding="UTF-16"?>', "utf-16", "encoding: utf-16"),
    ],
)
def test_encodings(data, declaration, encoding, keys):
    text = declaration + voc_file(voc_object("无人机")).replace("\n", "\r\n")
    data.write({"truth/a.xml": text.encode(encoding)})
    assert data.read(plus(VOC, keys)).truths == ["a 无人机 0 0 10 10"]


def test_a_declared_encoding_wins_where_the_bytes_are_also_utf8(data):
    text = '<?xml version="1.0" encoding="iso-8859-1"?>' + voc_file(voc_object("Ã©"))
    assert data.write({"truth/a.xml": text.encode("latin-1")}).read(VOC).set.classes == ["Ã©"]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (voc_file(voc_object("无人机")).encode("gbk"), "`encoding`"),
        (voc_file(voc_object())[:-9], "b.xml:4: is not valid XML"),
        ("", "b.xml:1: is not valid XML"),
        (voc_file() * 2, "b.xml:4: is not valid XML"),
        ("<annotations/>", "b.xml:1: starts with <annotations>"),
        (voc_file(voc_object(), voc_object(box=(0, 0, "nan", 5))), "b.xml:4: xmax is 'nan'"),
        (voc_file(voc_object(box=(0, "", 5, 5))), "b.xml:3: ymin is missing"),
        (voc_file(voc_object(box=(9, 0, 5, 5))), "b.xml:3: the box runs from 9,0 to 5,5"),
        (voc_file(voc_object("")), "b.xml:3: this object has no name"),
        (voc_file(voc_object(more="<difficult>2</difficult>")), "b.xml:3: difficult is '2'"),
        (voc_file(f"<objects>{voc_object()}</objects>"), "b.xml: has a <bndbox> in a place"),
        (voc_file(voc_object().title()), "b.xml: has a <bndbox> in a place"),
        (voc_file(voc_object(more="<bndbox/>")), "b.xml: has a <bndbox> in a place"),
    ],
)
def test_a_broken_file_among_sound_ones(data, content, expected):
    sound = voc_file(voc_object())
    message = data.write(
        {"truth/a.xml": sound, "truth/b.xml": content, "truth/c.xml": sound}
    ).error(VOC)
    assert expected in message
    assert "a.xml" not in message
    assert "c.xml" not in message


def test_two_broken_files_do_not_mend_each_other(data):
    files = {"truth/a.xml": "<annotation><!--", "truth/b.xml": "--></annotation>"}
    message = data.write(files).error(VOC)
    assert "a.xml:1" in message
    assert "b.xml:1" in message


def test_no_entity_is_loaded(data, project):
    secret = project.write("other.txt", "elsewhere")
    doctype = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{secret.as_uri()}">]>'
    message = data.write({"truth/a.xml": doctype + voc_file(voc_object("uav&x;"))}).error(VOC)
    assert "entity" in message
    assert "elsewhere" not in message


def test_a_size_of_zero_clips_nothing_and_cannot_scale(data):
    data.write(
        {"truth/a.xml": voc_file(voc_object(box=(40, 40, 60, 60)), size=(0, 0)), "out/a.txt": T}
    )
    assert data.read(VOC).truths == ["a uav 40 40 60 60"]
    yolo = plus(YOLO_OUT, "names: [uav]")
    assert "truth/a.xml: normalised boxes need the size" in data.error(VOC, yolo)
    assert data.counts(VOC, plus(yolo, "image_size: [100, 100]")) == (1, 0, 0)


def test_a_truth_of_height_zero_is_a_miss_with_a_note(data):
    truth = voc_file(voc_object(), voc_object(box=(20, 20, 30, 20)))
    data.write({"truth/a.xml": truth, "out/uav.txt": "a 1 20 20 30 20\na 1 0 0 10 10"})
    sources = VOC, "{format: voc-results, path: out, pixels: edges}"
    assert data.counts(*sources) == (1, 1, 1)
    data.project.run().stdout.fnmatch_lines(["*1 truth of zero width or height*a.xml:4*"])


def test_voc_files_as_predictions(data):
    found = voc_file(voc_object(more="<confidence>0.75</confidence>"))
    data.write({"truth/a.xml": voc_file(voc_object()), "out/a.xml": found})
    assert data.read(VOC, VOC.replace("truth", "out")).detections == ["a uav 0 0 10 10 0.75"]
