"""Training in two processes under `torchrun`."""

import shutil

import pytest
from PIL import Image

from renderflow.models.checkpoints import load_tensors
from tests.helpers.commands import run_python
from tests.helpers.photos import make_smooth_image

TORCHRUN = ["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]


def write_photo_pairs(directory):
    """Write two pairs with one prompt, whose targets are tinted copies of their sources."""
    directory.mkdir()
    rows = ["source,target,prompt"]
    for seed in range(2):
        pixels = make_smooth_image(32, 32, seed)
        Image.fromarray(pixels).save(directory / f"source-{seed}.png")
        Image.fromarray((pixels * (0.6, 1, 0.6)).astype(pixels.dtype)).save(directory / f"target-{seed}.png")
        rows.append(f"source-{seed}.png,target-{seed}.png,green light")
    (directory / "pairs.csv").write_text("\n".join(rows), encoding="utf-8")
    return directory


@pytest.mark.usefixtures("downloaded_encoders")
def test_two_ranks_train_the_prompt_classifier_then_the_relighter(tmp_path):
    dataset, output_directory = write_photo_pairs(tmp_path / "pairs"), tmp_path / "run"
    result = run_python(
        *[*TORCHRUN, "-m", "renderflow", "train", "--relight", dataset, "-o", output_directory],
        *["--validation", shutil.copytree(dataset, tmp_path / "validation"), "--device=cpu"],
        *["--reader-steps=2", "--steps=2", "--batch=1", "--crop=16"],
    )
    assert result.returncode == 0, result.stderr
    for file_name in ("light_reader.safetensors", "relighter.safetensors"):
        assert result.stdout.count(str(output_directory / file_name)) == 1
        _, metadata = load_tensors(output_directory / file_name)
        assert metadata["recipe"]["steps"] == 2
