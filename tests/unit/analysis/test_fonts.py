import base64
import io
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
from fake_runs import write_run
from fontTools.ttLib import TTFont

import jaxrl
from jaxrl.analysis.fonts import select_fonts

NAMES = ["彩虹 レインボー 무지개", "Радуга", "قوس قزح", "इंद्रधनुष", "קשת", "รุ้ง", "রংধনু", "ቀስተ", "🌈"]


@pytest.mark.parametrize("name", NAMES)
def test_each_character_has_a_font(name):
    assert set("".join(select_fonts(name).values())) == set(name)


@pytest.mark.slow
@pytest.mark.filterwarnings("error:Glyph .* missing")
def test_figures_and_page_have_glyphs_for_a_name():
    name = " ".join(NAMES)
    write_run("runs/0")
    jaxrl.report("runs", out="page", rename={"rainbow": f"{name} $x^$ \x01 -- </style>"})

    page = Path("page/index.html").read_text("utf-8")
    embedded = set()
    for source in re.findall(r"font/otf;base64,([^)]+)", page):
        embedded.update(map(chr, TTFont(io.BytesIO(base64.b64decode(source))).getBestCmap()))
    assert embedded >= set(name) - {" "}
    for source in re.findall(r'svg\+xml;base64,([^"]+)', page):
        ElementTree.fromstring(base64.b64decode(source))
    assert not any(b"/Type3" in path.read_bytes() for path in Path("page").glob("*.pdf"))
