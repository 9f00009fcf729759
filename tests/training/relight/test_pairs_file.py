"""`pairs.csv` parses to the same rows however it was saved, and an ambiguous file is rejected."""

import pytest

from renderflow.errors import RenderFlowError
from renderflow.training.relight.pairs_file import PairRow, read_pair_rows

PROMPT = "warm, soft light at 3,200K"


def parse_text(directory, text, encoding="utf-8"):
    (directory / "pairs.csv").write_bytes(text.encode(encoding))
    return list(read_pair_rows(directory / "pairs.csv"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        f'source,target,prompt\ncafé.jpg,lit/b.jpg,"{PROMPT}"\n',
        f"source,target,prompt\ncafé.jpg,lit/b.jpg,{PROMPT}",
        f"SOURCE;Target;Prompt;\r\n;;;\r\ncafé.jpg;lit\\b.jpg;{PROMPT};\r\n",
        f"prompt\tnotes\ttarget\tsource\r{PROMPT}\tretouched\tlit/b.jpg\tcafé.jpg\r",
        f'sep=,\nOur pairs,,\n\n source , target , prompt \n café.jpg , lit/b.jpg , "{PROMPT}" \n',
    ],
    ids=["quoted", "unquoted", "semicolons", "tabs", "title and padding"],
)
def test_variants_parse_to_the_same_row(tmp_path, text, encoding):
    expected = PairRow(tmp_path / "café.jpg", tmp_path / "lit" / "b.jpg", PROMPT, PROMPT.casefold())
    assert parse_text(tmp_path, text, encoding) == [expected]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("a.jpg,b.jpg,warm\n", "no header row"),
        ("source,target,prompt,Prompt\n", "more than one column named prompt"),
        ("source,target,prompt,group\na.jpg,b.jpg,warm, soft,first\n", "row 2: 'first' is in no named column"),
        ("source,target,prompt,\na.jpg,b.jpg,warm,a note\n", "row 2: 'a note' is in no named column"),
        ('source,target,prompt\na.jpg,b.jpg,"warm\nc.jpg,d.jpg,cold\n', "row 2: a quotation mark is not closed"),
    ],
)
def test_ambiguous_file_is_rejected(tmp_path, text, message):
    with pytest.raises(RenderFlowError, match=message):
        parse_text(tmp_path, text)
