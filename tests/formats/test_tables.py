import pytest

from tests.formats.samples import TABLE, TABLE_OUT, plus

NAMED = (
    "{format: table, path: boxes.csv, "
    "columns: {image: File, class: label, x1: x_min, y1: y_min, x2: x_max, y2: y_max}}"
)
HEADER = "file,label,x_min,y_min,x_max,y_max"


@pytest.mark.parametrize(
    "text",
    [
        "small uav 0 0 10.5 10\nbird 1 1 2 2",
        '"small uav" 0 0 10.5 10 \r\n\r\n  bird  1\t1 2 2\r\n',
        "\ufeffsmall uav\t0\t0\t10.5\t10\rbird\t1\t1\t2\t2\r",
        "small uav, 0, 0, 10.5, 10,\n,,,,\nbird,1,1,2,2,",
        '"small uav","0","0","10.5","10"\n"bird","1","1","2","2"',
        "sep=;\nsmall uav;0;0;10,5;10\n;;;;\nbird;1;1;2,000;2",
        "small uav 0 0 10,5 10\nbird\u00a01 1 2 2",
        "small\u00a0uav;0.000;0.000;10.500;10.000\nbird;1.000;1.000;2.000;2.000",
        "Class,X1,Y1,X2,Y2\nsmall uav,0,0,10.5,10\nbird,1,1,2,2",
    ],
)
def test_a_file_as_people_save_it(data, text):
    data.write({"truth/a.txt": text, "truth/._a.txt": b"\xff", "truth/.git/b.txt": "x"})
    assert data.read(TABLE).truths == ["a small uav 0 0 10.5 10", "a bird 1 1 2 2"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "uav 0 0 10 10\nF 16 0 0 10 10",
            "a.txt:2: expected 5 cells: class x1 y1 x2 y2, but found 6",
        ),
        ("uav 0.9 0 0 10 10", "a.txt:1: expected 5 cells"),
        ("uav,0,0,10,5,10", "a.txt:1: expected 5 cells"),
        ("uav,0,,10,10", "a.txt:1: y1 is missing"),
        (",0,0,10,10", "a.txt:1: the class is missing"),
        ("uav\t0\t0\t1,250\t10", "a.txt:1: x2 is '1,250'"),
        ("uav;0;0;1.250;10\nuav;0;0;9;10", "a.txt:1: x2 is '1.250'. The mark may be"),
        ("uav 0 0 1_0 10", "a.txt:1: x2 is '1_0'"),
        ("label xmin xmax ymin ymax\nuav 0 10 0 10", "a.txt:1: this looks like a header"),
        ("\r\n\r\nuav 10 10 0 0", "a.txt:3: the box runs from 10,10 to 0,0"),
        ("uav 0 10 10 0", "Its corners are reversed"),
        ('"uav,0,0,1,1\nuav,0,0,1,1\nuav",0,0,1,1', "a.txt:1: is not a row of a table"),
        ("uav 0 0 1 1\n无人机 0 0 1 1".encode("gbk"), "a.txt:2: is not UTF-8 text"),
        ("uav 0 0 1 1".encode("utf-16"), "`encoding`"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(data, text, expected):
    assert expected in data.write({"truth/a.txt": text}).error(TABLE)


@pytest.mark.parametrize("encoding", ["gbk", "utf-16"])
def test_encoding(data, encoding):
    data.write({"truth/a.txt": "无人机 0 0 1 1\r\n".encode(encoding)})
    assert data.read(plus(TABLE, f"encoding: {encoding}")).truths == ["a 无人机 0 0 1 1"]


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\na.jpg,uav,0,0,10,10\nsky.jpg,,,,,",
        "Night, March\n\n,Y_MAX , x_max,y_min,x_min, LABEL,file\n0,10,10,0,0,uav,a\n1,,,,,,sky.png",
        f'{HEADER},note\n.\\a.jpg,uav,0,0,10,10,"far,\nfaint"\nsky.png'.replace(",", ";"),
    ],
)
def test_named_columns(data, text):
    loaded = data.write({"boxes.csv": text}).read(NAMED)
    assert (loaded.set.images.ids, loaded.truths) == (["a", "sky"], ["a uav 0 0 10 10"])


def test_each_shard_has_its_own_header(data):
    data.write(
        {
            "1.csv": f"{HEADER}\na,uav,1,2,3,4",
            "2.csv": "label,file,y_min,x_min,y_max,x_max\nuav,b,2,1,4,3",
        }
    )
    loaded = data.read(NAMED.replace("boxes.csv", "[1.csv, '*.csv']"))
    assert loaded.truths == ["a uav 1 2 3 4", "b uav 1 2 3 4"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            HEADER.replace("x_max", "xmax"),
            "boxes.csv:1: no header has 'x_max'. The most similar row has",
        ),
        (
            f"{HEADER}\na,uav,0,0,1,1\nExported in March,,,,,",
            "csv:3: 'Exported in March' has no labels",
        ),
        (f"{HEADER},label", "the header has 'label' twice"),
        (f"{HEADER}\na,uav,0,0,10,5,10", "boxes.csv:2: has 7 cells, but the header has 6"),
    ],
)
def test_wrong_headers(data, text, expected):
    assert expected in data.write({"boxes.csv": text}).error(NAMED)


@pytest.mark.parametrize(
    ("keys", "row"),
    [
        ("columns: [x, y, w, h], class: uav", "10 20 20 20"),
        ("columns: [skip, class, cx, cy, w, h, skip]", "7 uav 20 30 20 20"),
        ("columns: [class, x1, y1, x2, y2], pixels: inclusive", "uav 11 21 30 40"),
        (
            "columns: [class, x1, y1, x2, y2], normalized: true, image_size: [100, 200]",
            "uav .1 .1 .3 .2",
        ),
        ("columns: [class, x1, y1, x2, y2], names: [bird, uav], first_id: 1", "2.0 10 20 30 40"),
    ],
)
def test_layouts(data, keys, row):
    loaded = data.write({"truth/a.txt": row}).read(f"{{format: table, path: truth, {keys}}}")
    assert loaded.truths == ["a uav 10 20 30 40"]


def test_a_last_column_of_difficult_may_be_left_out(data):
    data.write({"truth/a.txt": "small uav 0 0 1 1\nuav 0 0 1 1 difficult\nuav 0 0 1 1 0"})
    truths = data.read(TABLE.replace("y2]", "y2, difficult]")).truths
    assert truths == ["a small uav 0 0 1 1", "a uav 0 0 1 1 ignored", "a uav 0 0 1 1"]


@pytest.mark.parametrize("row", ["uav {} 0 {} 1", "uav,{},0,{},1", '"uav"; {}; 0; {}; 1'])
def test_rows_keep_their_files_and_lines_across_batches(data, row):
    lengths = {"a": 3, "b": 20_000, "c": 0, "d": 2}
    rows = {name: [row.format(n, n + 1) for n in range(count)] for name, count in lengths.items()}
    data.write({f"truth/{name}.txt": "\r\n\r\n".join(lines) for name, lines in rows.items()})
    found = data.read(TABLE).set
    expected = [(image, n) for image, count in enumerate(lengths.values()) for n in range(count)]
    assert list(zip(found.truths.image, found.truths.xyxy[:, 0], strict=True)) == expected
    assert found.places.line.tolist() == [2 * n + 1 for _, n in expected]


def test_a_stray_text_file_is_not_passed_over(data):
    data.write({"truth/a.txt": "uav 0 0 1 1", "out/README.txt": "Made by the nightly job."})
    assert "README.txt:1" in data.error(TABLE, TABLE_OUT)


def test_a_copy_of_a_table_of_truths_does_not_double_them(data):
    source = "{format: table, path: truth, columns: [image, class, x1, y1, x2, y2]}"
    data.write({"truth/v1.txt": "a uav 0 0 9 9\n", "truth/more.txt": "a uav 20 0 29 9\n"})
    assert len(data.read(source).truths) == 2
    data.write({"truth/v1 copy.txt": "b uav 0 0 9 9\na uav 0 0 9.0 9\n"})
    assert "v1.txt:1: this truth is also at truth/v1 copy.txt:2" in data.error(source)


@pytest.mark.parametrize("copy", ["a - Copy", "a - Copy (2)", "a copy", "a (copy)"])
def test_a_file_managers_copy_of_a_label_file_is_no_image(data, copy):
    data.write({"truth/a.txt": "uav 0 0 9 9", f"truth/{copy}.txt": "uav 0 0 9 9"})
    assert f"{copy}.txt: seems to be a copy of truth/a.txt" in data.error(TABLE)
    assert len(data.write({f"truth/{copy}.txt": "uav 5 5 9 9"}).read(TABLE).truths) == 2


def test_a_title_stays_with_its_header_wherever_a_batch_of_rows_ends(data):
    text = f"report of run 3\n{HEADER}\n"
    rows = "".join(f"{number},u,0,0,1,1\n" for number in range(4_997))
    data.write({"boxes/a.csv": text + rows, "boxes/b.csv": f"{text}x,u,0,0,9,9\n"})
    assert len(data.read(NAMED.replace("boxes.csv", "boxes")).truths) == 4_998


def test_a_crowd_column_absorbs_the_detections_in_it(data):
    data.write({"truth/a.txt": "uav 0 0 50 50 1\nuav 60 60 70 70 -1\nuav 80 80 90 90"})
    data.write({"out/a.txt": "uav .9 1 1 9 9\nuav .8 20 20 29 29\nuav .7 60 60 70 71"})
    truth = "{format: table, path: truth, columns: [class, x1, y1, x2, y2, crowd]}"
    assert data.counts(truth, TABLE_OUT) == (1, 1, 0)


def test_a_box_above_the_header_is_not_taken_for_a_title(data):
    data.write({"boxes.csv": f"run,3,of,2024\nb.jpg,u,0,0,9,9\n{HEADER}\na.jpg,u,0,0,9,9\n"})
    message = data.error(NAMED)
    assert "boxes.csv:2: looks like a box, but is above the header" in message
    assert "boxes.csv:1" not in message


def test_names_that_differ_in_their_extension_are_two_images(data):
    data.write({"boxes.csv": f"{HEADER}\na.jpg,u,0,0,9,9\na.JPG,u,0,0,5,5\na,u,0,0,3,3\n"})
    assert len(data.read(NAMED).truths) == 3
    found = "{format: table, path: out.csv, columns: [image, class, x1, y1, x2, y2]}"
    data.write({"out.csv": "a.jpg,u,0,0,9,9\na.png,u,0,0,5,5\n"})
    assert "out.csv:2: 'a.png' and 'a.jpg' (out.csv:1) are both" in data.error(NAMED, found)
    data.write({"boxes.csv": f"{HEADER}\na.jpg,u,0,0,9,9\na.png\n"})
    assert "boxes.csv:3: 'a.png' and 'a.jpg' are both the image 'a'" in data.error(NAMED)
