"""The metadata file of a dataset."""

import json

import pytest

from renderflow.errors import RenderFlowError
from renderflow.training.common.storage import DatasetConfig, DatasetType, initialize_dataset

FORMAT_1_METADATA = {
    "format_version": 1,
    "seed": 0,
    "width": 160,
    "height": 96,
    "reference_samples": 64,
    "still_share": 0.7,
    "true_frames": 0,
    "dense": False,
    "viewport": False,
    "photos": None,
    "relight": False,
    "assets": [],
}
FORMAT_1_TYPE_ENTRIES = {
    DatasetType.RENDER: {},
    DatasetType.DENSE: {"dense": True},
    DatasetType.VIEWPORT: {"viewport": True},
    DatasetType.SURFACE_PHOTOS: {"photos": "surface"},
    DatasetType.SCENE_PHOTOS: {"photos": "scene"},
    DatasetType.RELIGHT: {"relight": True},
}


@pytest.mark.parametrize("dataset_type", DatasetType)
def test_metadata_has_the_keys_of_format_1(tmp_path, dataset_type):
    initialize_dataset(tmp_path, DatasetConfig(dataset_type), [])
    metadata = json.loads((tmp_path / "dataset.json").read_text())
    assert metadata == FORMAT_1_METADATA | FORMAT_1_TYPE_ENTRIES[dataset_type]


@pytest.mark.parametrize("stored_type", DatasetType)
def test_dataset_opens_only_as_its_own_type(tmp_path, stored_type):
    (tmp_path / "dataset.json").write_text(json.dumps(FORMAT_1_METADATA | FORMAT_1_TYPE_ENTRIES[stored_type]))
    initialize_dataset(tmp_path, DatasetConfig(stored_type), [])
    for other_type in set(DatasetType) - {stored_type}:
        with pytest.raises(RenderFlowError, match="other settings"):
            initialize_dataset(tmp_path, DatasetConfig(other_type), [])


def test_error_names_every_changed_setting(tmp_path):
    initialize_dataset(tmp_path, DatasetConfig(), [])
    with pytest.raises(RenderFlowError, match=r"other settings \(still_share, assets\)"):
        initialize_dataset(tmp_path, DatasetConfig(still_probability=0), ["hdri/sky.exr"])


@pytest.mark.parametrize("text", ["{", "[]"])
def test_damaged_metadata_is_rejected(tmp_path, text):
    (tmp_path / "dataset.json").write_text(text)
    with pytest.raises(RenderFlowError, match="not a valid JSON object"):
        initialize_dataset(tmp_path, DatasetConfig(), [])
