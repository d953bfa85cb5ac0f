import pytest

from pytest_detgate.core.errors import SpecError
from tests.baseline.scenes import HIT, TRUTH, only

# Each image has a power of two of truths, so a slice's count says which images it holds.
IMAGES = ["day/a 1", "day/b.2", "night/c", "night/d", "000012"]
CSV = "image,light,camera\nday/a 1,day,1\nday/b.2,day,2\nnight/c,night,1\nnight/d,night,2\n"
CSV += "000012,dusk,3\n"
NIGHT = {"night/c", "night/d"}


@pytest.fixture
def sliced(project):
    def write(rules, metadata=None):
        truths = {image: [TRUTH] * 2**number for number, image in enumerate(IMAGES)}
        rest = f"slices:\n  part: {rules}\ngates: [{{slice: part, min_truths: 0}}]\n"
        if metadata is not None:
            project.write("meta.csv", metadata.encode())
            rest += "metadata: meta.csv"
        project.scene(truths, {image: [HIT] for image in IMAGES}, rest)
        return project

    return write


def members(project):
    gate = only(project.gates())
    assert gate.outcome == "passed", gate.message
    return {image for number, image in enumerate(IMAGES) if gate.value >> number & 1}


@pytest.mark.parametrize(
    ("globs", "expected"),
    [
        ("night/*", NIGHT),
        ("'*t/?'", NIGHT),
        ("'night\\*'", NIGHT),
        ("'*2'", {"day/b.2", "000012"}),
        ("[night/c, 'day/[a-c] *', '*/c']", {"night/c", "day/a 1"}),
        ("000012", {"000012"}),
    ],
)
def test_globs_fit_the_whole_id(sliced, globs, expected):
    assert members(sliced(f"{{images: {globs}}}")) == expected


@pytest.mark.parametrize(
    ("globs", "advice"),
    [
        ("Night/*", "Letter case matters, and 'night/c'"),
        ("nigth/*", "Did you mean 'night/*'?"),
        ("[day/*, nite/*]", "no image id matches 'nite/*'"),
        ("night", "Did you mean 'night/*'?"),
        ("night/*.png", "Did you mean 'night/*'?"),
        ("c", "Did you mean '*/c'?"),
        ("'[z-a'", "no image id matches"),
    ],
)
def test_a_glob_that_fits_nothing_shows_what_is_there(sliced, globs, advice):
    message = sliced(f"{{images: {globs}}}").error()
    assert message.startswith("gate.detgate.yaml:4:")
    assert advice in message
    assert "'day/a 1'" in message


@pytest.mark.parametrize(
    "text",
    [
        "day/a 1\nnight/c\n000012\n",
        "\ufeffday/a 1\r\n\r\nnight/c \r\nnight/c\r\n000012",
        "C:\\data\\day\\a 1.JPG\n./night/c.png\n000012.png\n",
        "image;note\na 1;first\nc;second\n12;third\n",
    ],
)
def test_a_list_as_people_save_it(project, sliced, text):
    project.write("part.txt", text.encode())
    assert members(sliced("{list: part.txt}")) == {"day/a 1", "night/c", "000012"}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [("night/c\nnight/e\n", "part.txt:2: 'night/e' is not an image"), ("\n", "lists no image")],
)
def test_a_list_with_a_stray_or_nothing_is_an_error(project, sliced, text, complaint):
    project.write("part.txt", text)
    assert complaint in sliced("{list: part.txt}").error()


def test_every_key_and_field_must_hold_and_any_value_may(project, sliced):
    project.write("part.txt", "day/a 1\nday/b.2\nnight/c\n000012")
    rules = "{images: '*/*', list: part.txt, where: {light: [night, day], camera: {in: [1, 3]}}}"
    assert members(sliced(rules, CSV)) == {"day/a 1", "night/c"}


def test_keys_that_leave_no_image_are_an_error(sliced):
    assert "has no images" in sliced("{images: day/*, where: {light: night}}", CSV).error()


RESAVED = {
    "plain": CSV,
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "windows": "\ufeff" + CSV.replace("\n", "\r\n").replace("/", "\\"),
    "padded": CSV.replace(",", " , "),
    "title": "Flights of March,,\nexported by light, camera\n\n" + CSV,
    "header case": CSV.replace("light,camera", "Light,CAMERA"),
    "no name for the image": CSV.replace("image", ""),
    "empty rows": CSV.replace("\n", "\n,,\n\n"),
    "quoted": '"' + CSV.replace(",", '","').replace("\n", '"\n"')[:-1],
    "extensions": CSV.replace("/c,", "/c.png,").replace("night/d", "/data/night/d.jpg"),
    "zeros lost": CSV.replace("000012", "12"),
    "floats": CSV.replace(",1\n", ",1.0\n", 1),
    "full width": CSV.replace(",1\n", ",\uff11\n"),
    "decimal commas": CSV.replace(",", ";").replace(";1\n", ";1,00\n"),
    "other sets": CSV.replace("camera\n", "camera\ntrain/x,Night,7\n"),
    "image last": "\n".join(",".join(row.split(",")[::-1]) for row in CSV.splitlines()),
    "numbered rows": "\n".join(f"{n or ''},{row}" for n, row in enumerate(CSV.splitlines())),
    "repeated row": CSV + "night/c,night,1.0\n",
    "repeated header": CSV.replace("night/c", "image,light,camera\nnight/c"),
}


@pytest.mark.parametrize("text", RESAVED.values(), ids=RESAVED)
def test_metadata_as_people_save_it(sliced, text):
    project = sliced("{where: {light: [night, dusk], camera: {in: [1, 3.0]}}}", text)
    assert members(project) == {"night/c", "000012"}


BROKEN = {
    "another case": (CSV.replace(",night", ",Night"), "found are 'Night', 'day', 'dusk'"),
    "two cases": (CSV.replace("d,night", "d,Night"), "spelt 'night', 'Night'"),
    "image missing": (CSV.replace("night/d,night,2\n", ""), "1 image of the set: 'night/d'"),
    "image twice": (CSV + "d.png,day,2\n", "meta.csv:7: the image 'night/d'"),
    "field misspelt": (CSV.replace("light", "lights"), "Did you mean 'lights'?"),
    "field twice": (CSV.replace("camera", "Light"), "meta.csv:1: the header has 'light' twice"),
    "no header": (CSV.partition("\n")[2], "meta.csv:1: has no header"),
    "stray comma": (CSV.replace("d,night", "d,late,night"), "meta.csv:5: has 4 cells"),
    "images lacking": ("light,image\nnight,night/c\n", "column 2 has 'image'"),
    "empty": ("", "meta.csv: is empty"),
    "cell empty": (CSV.replace("d,night", "d,"), "'light' has no value for 1 image"),
    "look-up failed": (CSV.replace("d,night", "d,#N/A"), "has no value ('#N/A') for 1 image"),
}


@pytest.mark.parametrize(("text", "complaint"), BROKEN.values(), ids=BROKEN)
def test_no_image_falls_out_of_a_slice_unnoticed(sliced, text, complaint):
    assert complaint in sliced("{where: {light: night}}", text).error()


def test_each_value_must_occur(sliced):
    assert "Did you mean 'dusk'?" in sliced("{where: {light: [night, dsuk]}}", CSV).error()


def test_two_spellings_serve_if_both_are_listed(sliced):
    text = CSV.replace("c,night", "c,low light").replace("d,night", "d,Low_light")
    assert "one spelling" in sliced("{where: {light: low light}}", text).error()
    assert members(sliced("{where: {light: [low light, Low_light]}}", text)) == NIGHT


def test_numbers_are_one_value_unless_they_may_be_versions(sliced):
    text = CSV.replace(",1\n", ",1.10\n")
    assert members(sliced("{where: {camera: 1.1}}", text)) == {"day/a 1", "night/c"}
    assert "'1.1', '1.10'" in sliced("{where: {camera: 1.1}}", text.replace(",3", ",1.1")).error()


def test_a_column_of_flags_may_be_blank_where_they_do_not_hold(sliced):
    text = "image,rain\nday/a 1,\nday/b.2\nnight/c,TRUE\nnight/d,True\n000012,\n"
    assert members(sliced("{where: {rain: true}}", text)) == NIGHT


def test_a_stem_in_two_folders_is_an_error(project, sliced):
    project.tables("truth", {"day/c": []})
    assert "'c' could be" in sliced("{where: {light: day}}", CSV + "c,day,1\n").error()


def test_where_needs_fields(sliced):
    assert "`metadata`" in sliced("{where: {light: night}}").error()


@pytest.mark.parametrize(
    ("where", "truths"),
    [("weather: fog", 3), ("altitude: 60", 5), ("night: true", 2), ("width: 640", 7)],
)
def test_where_reads_the_fields_of_coco_images(project, where, truths):
    fields = [
        {"weather": "fog", "altitude": 60, "night": False},
        {"weather": "fog", "altitude": 90.5, "night": True},
        {"weather": "clear", "altitude": 60.0, "night": False},
    ]
    box = {"category_id": 1, "bbox": [0, 0, 5, 5]}
    document = {
        "images": [
            {"id": 9 - at, "file_name": f"{at}.png", "width": 640, "height": 512, **own}
            for at, own in enumerate(fields)
        ],
        "categories": [{"id": 1, "name": "UAV"}],
        "annotations": [
            {"id": 10 * at + copy, "image_id": 9 - at, **box}
            for at in range(3)
            for copy in range(2**at)
        ],
    }
    project.write("truth.json", document)
    project.write("model.json", [{"image_id": 9, "score": 0.9, **box}])
    project.spec(f"""
        truth: {{format: coco, path: truth.json}}
        predictions: {{format: coco, path: model.json}}
        min_score: 0.25
        slices: {{part: {{where: {{{where}}}}}}}
        gates: [{{slice: part, min_truths: 0}}]
        """)
    assert only(project.gates()).value == truths


def test_fppi_counts_the_background_images_of_the_slice(project):
    truths = {"n1": [TRUTH], "n2": [], "n3": [], "n4": [], "d1": []}
    model = {"n1": [HIT], "n2": [HIT], "d1": [HIT, HIT]}
    rest = "slices: {night: {images: n*}}\ngates: [{slice: [all, night], max_fppi: 0.5}]"
    project.scene(truths, model, rest)
    assert [gate.value for gate in project.evaluate().gates] == [0.6, 0.25]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("{min: 2, max: 3}", {"day/b.2", "night/d", "000012"}),
        ("{max: 1.5}", {"day/a 1", "night/c"}),
        ("[2, 3]", {"day/b.2", "night/d", "000012"}),
    ],
)
def test_a_range_includes_its_ends(sliced, rule, expected):
    assert members(sliced(f"{{where: {{camera: {rule}}}}}", CSV)) == expected


def test_two_numbers_round_other_values_may_be_meant_as_a_range(sliced):
    message = sliced("{where: {camera: [3, 1]}}", CSV).error()
    assert "{min: 1, max: 3}" in message
    assert "{in: [1, 3]}" in message
    assert "a range needs numbers" in sliced("{where: {light: {min: 1}}}", CSV).error()


@pytest.mark.parametrize("rule", ["{}", "{min: 2, max: 1}", "{min: 1, in: [2]}", "{from: 1}", "[]"])
def test_a_wrong_range_is_a_spec_error(sliced, rule):
    with pytest.raises(SpecError, match=r"gate\.detgate\.yaml:4"):
        sliced(f"{{where: {{camera: {rule}}}}}", CSV).evaluate()


def test_dates_with_the_same_digits_are_two_values(sliced):
    text = CSV.replace(",night", ",2024-1-11").replace(",day", ",2024-11-1")
    assert members(sliced("{where: {light: 2024-1-11}}", text)) == NIGHT


def test_two_columns_that_could_name_the_images(project):
    rest = "metadata: m.csv\nslices: {s: {where: {light: day}}}\ngates: [{slice: s, min_truths: 0}]"
    project.scene({"0": [TRUTH], "1": [TRUTH] * 2}, {"0": [HIT]}, rest)
    project.write("m.csv", ",file,light\n0,1.png,day\n1,0.png,night")
    assert "Give the right one the header `image`" in project.error()
    project.write("m.csv", ",image,light\n0,1.png,day\n1,0.png,night")
    assert only(project.gates()).value == 2
