"""The Studio's photo page, with real widgets and subprocesses."""

from tests.helpers.commands import list_file_names
from tests.helpers.photos import save_multi_light_photos
from tests.helpers.studio import click_button, drop_files, process_events_until


def test_photo_page_workflow(window, tmp_path):
    page = window.photo_page
    (tmp_path / "notes.txt").write_text("plain text")
    drop_files(window, tmp_path / "notes.txt")
    assert "not an image" in page.status_label.text()

    [first_path, *other_paths], _ = save_multi_light_photos(tmp_path)
    drop_files(window, first_path.rename(tmp_path / "mur é.png"), *other_paths)
    assert not page.multi_light_button.isEnabled()
    page.photo_list.setCurrentRow(1)
    for row in (1, 2, 3):
        page.photo_list.item(row).setSelected(True)
    page.ratio_spinbox.setValue(4)
    invalid_prompt = "--pancakes"  # the Studio must pass it as a value, not as a flag
    for button, prompt in (
        (page.multi_light_button, ""),
        (page.relight_button, "custom"),
        (page.relight_button, invalid_prompt),
    ):
        page.prompt_combo.setEditText(prompt)
        click_button(button)
        process_events_until(button.isEnabled)
    assert "describes no light" in page.status_label.text()
    assert list_file_names(tmp_path / "mur é_renderflow") == ["pbr_1", "relight_1.png"]
    assert page.result_list.count() == 10
    assert page.result_list.currentRow() == 9
    original_image, relit_image = page.wipe_view.images
    assert original_image.size() == relit_image.size()
    assert original_image != relit_image
    page.result_list.setCurrentRow(8)  # the glTF file
    assert page.wipe_view.images[1].width() == 128
