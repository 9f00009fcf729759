"""Training the relighter on a user's image pairs, listed in `pairs.csv`."""

import pytest
import torch

from renderflow.core.photo.photo import Photo
from renderflow.core.relight_pipeline import RelightPipeline
from renderflow.errors import RenderFlowError
from renderflow.exporters.photo_files import write_photo
from tests.helpers.commands import run_cli
from tests.helpers.photo_renders import render_lit_spheres

GREEN_TINT = torch.tensor([0.55, 1, 0.55])[:, None, None]


def write_user_dataset(directory, csv_rows):
    """Write `NAME.png`, its tinted version `NAME é.png`, and a `pairs.csv` formatted as a spreadsheet exports it."""
    directory.mkdir()
    for name, image in render_lit_spheres().items():
        write_photo(Photo(image), directory / f"{name}.png")
        write_photo(Photo(image * GREEN_TINT), directory / f"{name} é.png")
    csv_text = "\r\n".join(["Source, Target, Prompt", *csv_rows, ",,"])
    (directory / "pairs.csv").write_text(csv_text, encoding="utf-8-sig")
    return directory


def test_relighter_learns_new_prompt_from_user_pairs(tmp_path, capsys):
    csv_rows = [f'{name}.png,{name} é.png,"The Acme look, no. 2"' for name in ("left", "right")]
    unchanged_row = 'front.png,front.png,"the acme look, no. 2"'
    dataset = write_user_dataset(tmp_path / "dataset", [*csv_rows, unchanged_row])
    validation_dataset = write_user_dataset(tmp_path / "validation", csv_rows)
    options = "--relight --steps 40 --batch 2 --crop 48 --learning-rate 0.005 --device cpu"
    run_cli("train", dataset, "--validation", validation_dataset, "-o", tmp_path / "run", *options.split())
    assert "skipped 1 dark or unchanged" in capsys.readouterr().out

    image, pipeline = render_lit_spheres()["front"], RelightPipeline(tmp_path / "run", "cpu")
    red_gain, green_gain, _ = pipeline.run(Photo(image), "Acme look no. 2").color.mean((1, 2)) / image.mean((1, 2))
    assert red_gain < 0.8 * green_gain
    with pytest.raises(RenderFlowError, match="describes no light"):
        pipeline.run(Photo(image), "pancakes")


@pytest.mark.parametrize(
    ("csv_rows", "expected_message"),
    [
        (["left.png,left é.png,rim"], "group 'rim' has only one pair"),
        (["left.png,left é.png"], "row 2: no prompt"),
        (["left.png,none.png,rim"] * 2, "no such file"),
        ([], "no two subjects"),
    ],
)
def test_invalid_pairs_file_is_rejected(tmp_path, capsys, csv_rows, expected_message):
    dataset = write_user_dataset(tmp_path / "dataset", csv_rows)
    run_cli("train", "--relight", dataset, "--validation", tmp_path, "-o", tmp_path / "run", expected_status=1)
    assert expected_message in capsys.readouterr().err
