"""Each sample, through the command that samples/README.md gives."""

from pathlib import Path

import pytest
from support.demo import demo


def test_digits_says_where_the_nodes_ran():
    assert "cpu:0" in demo()


def test_the_c_program_reads_a_seven():
    assert demo("minimal") == "The picture shows a 7.\n"


def test_ragged_lookup_pools_each_basket():
    assert demo("ragged").splitlines() == [
        "baskets on cpu:0: [0 1 2] [-1 -1 -1] [3 0 -1]",
        "sum on cpu:0: [3 3] [0 0] [5 -4]",
        "mean on cpu:0: [1 1] [0 0] [2.5 -2]",
        "max on cpu:0: [2 2] [0 0] [4 0]",
    ]


@pytest.mark.models
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_search_finds_a_line_by_meaning(tmp_path, encoding):
    text = (
        "The invoice is overdue.\r\n\r\nA kitten sleeps in the café.\r\nRain is due on Monday.\r\n"
    )
    (tmp_path / "notes.txt").write_bytes(text.encode(encoding))
    best = demo("search", "notes.txt", "a napping cat", cwd=tmp_path).splitlines()[0]
    assert best.endswith("line 3: A kitten sleeps in the café.")


@pytest.mark.models
def test_classify_names_a_palace_in_a_jpeg_and_a_png(tmp_path):
    import sklearn.datasets
    from PIL import Image

    jpeg = Path(sklearn.datasets.__file__).parent / "images/china.jpg"
    Image.open(jpeg).convert("RGBA").save(tmp_path / "china.png")
    lines = demo("classify", jpeg, tmp_path / "china.png").splitlines()
    assert lines[1:4] == lines[5:8]
    assert lines[1].endswith("palace")
