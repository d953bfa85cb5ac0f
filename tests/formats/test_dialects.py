"""A table's separator and decimal mark, its names, and its rows that hold no box."""

import pytest

from tests.formats.samples import TABLE, TABLE_OUT, plus
from tests.formats.test_tables import HEADER, NAMED

BY_IMAGE = "{format: table, path: truth, columns: [image, class, x1, y1, x2, y2]}"
RESULTS = "{format: voc-results, path: out, pixels: edges}"
TITLE = "Export of the labels for 5 May 2024, day 3 of 4\n"


def with_results(data, text):
    return data.write({"truth/a.txt": "uav 0 0 1 1", "out/uav.txt": text})


@pytest.mark.parametrize(
    "text",
    [
        "a;0.9;10.125;10.375;20.125;21",
        "a;0,9;10,125;10,375;20,125;21",
        "a\t0,9\t10,125\t10,375\t20,125\t21",
        "a 0,9 10,125 10,375 20,125 21",
        'a,"0,9","10,125","10,375","20,125",21',
        "a 0.9 10.125\t10.375\t20.125\t21",
        "a 0.9\t10.125\t10.375\t20.125\t21",
        "a\t\t0.9\t10.125\t\t10.375\t20.125\t21",
        "a 0.9 10.125 10.375 20.125 21\n,,,,,\n;;;;;",
        "a\u00a00.9\u00a010.125\u00a010.375\u00a020.125\u00a021",
    ],
)
def test_one_cell_shows_the_decimal_mark_of_the_file(data, text):
    found = with_results(data, text).read(TABLE, RESULTS).detections
    assert found == ["a uav 10.125 10.375 20.125 21 0.9"]


@pytest.mark.parametrize(
    "text",
    [
        "a;0,9;1.250;1.100;1.300;1.150",
        "a\t0,9\t1.250\t1.100\t1.300\t1.150",
        "a;0.9;1,250;1,100;1,300;1,150",
        'a,0.9,"1,250",10,"1,300",20',
        "a;1;1.250;1.100;1.300;1.150",
        "a\t1\t1.250\t10\t1.300\t20",
        "a;0,9;1.250;0.5;1.300;20",
        "a;0,9;1.250;990;1.300;1.100",
    ],
)
def test_what_may_be_thousands_is_not_read_as_a_fraction(data, text):
    error = with_results(data, text).error(TABLE, RESULTS)
    assert "uav.txt:1: x1 is '1" in error
    assert "a thousands mark" in error
    assert "reversed" not in error


@pytest.mark.parametrize("separator", [";", "\t"])
def test_each_file_has_its_own_decimal_mark(data, separator):
    files = {"truth/a.txt": "uav 0 0 1.5 1.125", "truth/b.txt": "uav 0 0 1.250 10"}
    data.write({name: text.replace(" ", separator) for name, text in files.items()})
    error = data.error(TABLE)
    assert "b.txt:1: x2 is '1.250'" in error
    assert "a.txt" not in error


def test_the_decimal_mark_holds_across_batches(data):
    data.write({"truth/a.txt": "uav;0;0;0.5;1\n" + "uav;0;0;1.125;1\n" * 30_000})
    assert data.read(TABLE).set.truths.xyxy[-1].tolist() == [0, 0, 1.125, 1]


@pytest.mark.parametrize("mark", ".,")
def test_three_decimals_in_every_cell(data, mark):
    data.write({"truth/a.txt": "uav;1.000;2.000;30.500;40.000".replace(".", mark)})
    assert data.read(TABLE).truths == ["a uav 1 2 30.5 40"]


def test_rows_of_spaces_and_rows_of_tabs(data):
    data.write({"truth/a.txt": "uav\t0\t0\t1\t1\nuav 0 0 2 2"})
    assert data.read(TABLE).truths == ["a uav 0 0 1 1", "a uav 0 0 2 2"]


def test_an_empty_cell_between_tabs_is_still_a_cell(data):
    data.write({"truth/a.txt": "uav\t0\t\t5\t5\t1"})
    assert "y1 is missing" in data.error(TABLE.replace("y2]", "y2, difficult]"))


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("titles", [1, 3, 40])
def test_titles_do_not_choose_the_separator(data, separator, titles):
    table = f"{HEADER}\na,uav,0,0,1,1\n".replace(",", separator)
    data.write({"boxes.csv": TITLE * titles + table})
    assert data.read(NAMED).truths == ["a uav 0 0 1 1"]


def test_a_title_above_a_header_with_no_rows(data):
    data.write({"boxes.csv": f"{HEADER}\na,uav,0,0,1,1", "none.csv": TITLE + HEADER})
    assert data.read(NAMED.replace("boxes.csv", "'*.csv'")).truths == ["a uav 0 0 1 1"]


@pytest.mark.parametrize("image", ["a.jpg", "img_001"])
def test_a_total_is_no_background_image(data, image):
    data.write(
        {
            "truth/1.csv": f"{image},uav,0,0,1,1\nTotal,,,,,",
            "truth/2.csv": "img_002.jpg,uav,0,0,1,1",
        }
    )
    assert "1.csv:2: 'Total' has no labels" in data.error(BY_IMAGE)


@pytest.mark.parametrize(
    ("columns", "text", "background"),
    [
        ("image, class", "a,uav,0,0,1,1\nचित्र1,,,,,", "चित्र1"),
        ("image, class", "a uav 0 0 1 1\nb.jpg", "b"),
        ("skip, image, class", "0,a,uav,0,0,1,1\n1,b.jpg,,,,,", "b"),
        ("image, skip, class", "a,640,uav,0,0,1,1\nb.jpg,640,,,,,", "b"),
    ],
)
def test_background_rows(data, columns, text, background):
    truth = BY_IMAGE.replace("image, class", columns)
    truth = truth if ".jpg" in text else truth.replace("}", ", absent: background}")
    loaded = data.write({"truth/all.txt": text}).read(truth)
    assert (loaded.set.images.ids, loaded.truths) == (["a", background], ["a uav 0 0 1 1"])


def test_a_row_that_is_cut_short_is_no_background(data):
    data.write({"truth/all.csv": "a,uav,0,0,1,1\nb.jpg,uav,,,,"})
    assert "all.csv:2: expected 6 cells" in data.error(BY_IMAGE)


def test_an_extension_parts_two_names(data):
    data.write({"truth/all.txt": "IMG 1.jpg small uav 0 0 1 1"})
    assert data.read(BY_IMAGE).truths == ["IMG 1 small uav 0 0 1 1"]
    assert "double quotes" in data.write({"truth/all.txt": "a small uav 0 0 1 1"}).error(BY_IMAGE)


def test_a_detections_image_may_end_in_a_number(data):
    data.write({"truth/IMG 001.txt": "uav 0 0 1 1", "out/uav.txt": "IMG 001 0.9 0 0 1 1"})
    assert data.read(TABLE, RESULTS).detections == ["IMG 001 uav 0 0 1 1 0.9"]
    data.write({"out/uav.txt": "IMG 001 0.9 0 0 1 1 7"})
    assert "expected 6 cells" in data.error(TABLE, RESULTS)


def test_an_empty_class_is_told_once(data):
    data.write({"truth/a.txt": "uav 0 0 1 1", "out/a.txt": ",0.9,0,0,1,1\nuav,0.9,0,0,1,1"})
    error = data.error(TABLE, TABLE_OUT)
    assert error == "out/a.txt:1: the class is missing. Fill it in on every row."


def test_inclusive_corners_one_pixel_the_wrong_way(data):
    inclusive = plus(TABLE, "pixels: inclusive")
    assert data.write({"truth/a.txt": "uav 50 50 50 60"}).read(inclusive).truths == [
        "a uav 49 49 50 60"
    ]
    error = data.write({"truth/a.txt": "uav 51 50 50 60"}).error(inclusive)
    assert "from 51,50 to 50,60. Its corners are reversed" in error


def test_nul_bytes_point_at_the_encoding(data):
    data.write({"truth/a.txt": "uav 0 0 1 1".encode("utf-16-le")})
    error = data.error(TABLE)
    assert "a.txt:1: has NUL bytes" in error
    assert "`encoding`" in error
    assert data.read(plus(TABLE, "encoding: utf-16-le")).truths == ["a uav 0 0 1 1"]


@pytest.mark.parametrize("gap", [" ", "  ", "\t", "\t\t", ",", ", ", ";"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_small_files_that_are_read_together_keep_their_own_lines(data, gap, end):
    files = {"a": "uav 0 0 1 1\n\n", "b": "", "c": "\nuav 0 0 2 2\nuav 0 0 3 3", "d": "uav 0 0 4 4"}
    for name, text in files.items():
        data.write({f"truth/{name}.txt": text.replace(" ", gap).replace("\n", end)})
    found = data.read(TABLE)
    assert found.truths == ["a uav 0 0 1 1", "c uav 0 0 2 2", "c uav 0 0 3 3", "d uav 0 0 4 4"]
    lines = [str(found.set.places.of(row))[-7:] for row in range(4)]
    assert lines == ["a.txt:1", "c.txt:2", "c.txt:3", "d.txt:1"]
