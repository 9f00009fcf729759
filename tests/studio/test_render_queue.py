"""The Studio's queue, with real widgets and `render` processes."""

import pytest
from PySide6.QtTest import QTest

from renderflow.cli.commands import build_parser
from renderflow.outputs.policy import DEFAULT_REMEDY
from renderflow.studio.command_process import CommandProcess
from renderflow.studio.queue_item import ITEM_FILE_NAME
from renderflow.studio.shot_settings import CHOICES, ShotSettings
from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import list_file_names
from tests.helpers.studio import click_button, drop_files, process_events_until, select_choice, wait_for_frames


@pytest.fixture
def started_commands(monkeypatch):
    """The parsed options of each command that the Studio starts. No process runs."""
    commands = []
    monkeypatch.setattr(CommandProcess, "start", lambda _, *words: commands.append(build_parser().parse_args(words)))
    return commands


def finish_command(queue, error_message=""):
    queue.findChild(CommandProcess).finished.emit(error_message)


def read_displayed_psnr(player):
    wait_for_frames(player)
    return float(player.status_label.text().rpartition("(")[2].removesuffix(" dB)"))


def test_shot_resumes_in_another_window_and_compares_with_cycles(open_window, animated_scene, tmp_path):
    """The steps share one rendered sequence, which is too slow to repeat for each."""
    window, blend_path = open_window(), tmp_path / "<b>my scène.blend"
    save_blend_file(blend_path)
    drop_files(window, blend_path)
    QTest.keyClicks(window.render_queue.form.controls["frames"], "7-11")
    click_button(window.render_queue.start_button)
    [item] = window.render_queue.items
    process_events_until(lambda: item.progress.finished_frames or not item.is_scheduled)
    assert item.status == "Rendering"
    window.close()
    expected_mtime = item.get_frame_path(7).stat().st_mtime_ns

    window = open_window()
    queue, player = window.render_queue, window.player
    [item] = queue.items
    assert (item.status, item.settings.frames) == ("Stopped", "7-11")
    click_button(queue.start_button)
    process_events_until(lambda: not item.is_scheduled)
    assert item.status == "Done"
    assert list_file_names(tmp_path / "<b>my scène_renderflow") == [f"{number:04}.exr" for number in range(7, 12)]
    assert item.get_frame_path(7).stat().st_mtime_ns == expected_mtime
    assert "Cycles: CPU" in queue.details_label.text()
    assert 8 in item.progress.keyframes

    player.timeline.setValue(1)
    select_choice(player.source_combos[1], "Guide")
    assert read_displayed_psnr(player) > 28
    click_button(player.cycles_button)
    process_events_until(lambda: not player.process.is_running)
    assert read_displayed_psnr(player) > 28
    assert player.wipe_view.labels == ("RenderFlow", "Cycles")

    click_button(queue.remove_button)
    assert open_window().render_queue.items == []
    assert item.get_frame_path(7).exists()


def test_shot_starts_only_when_told_and_with_its_own_settings(window, started_commands, tmp_path):
    queue, controls = window.render_queue, window.render_queue.form.controls
    drop_files(window, tmp_path / "first.blend", tmp_path / "second.blend")
    for name, text in {"output": "--my frames", "keyframe_samples": "64", "size": "32x16"}.items():
        QTest.keyClicks(controls[name], text)
    for name, label in {"format": "PNG", "preset": "Draft", "cycles_device": "OptiX", "device": "CPU"}.items():
        select_choice(controls[name], label)
    click_button(controls["run_scripts"])
    assert started_commands == []
    click_button(queue.start_all_button)
    assert [item.status for item in queue.items] == ["Rendering", "Waiting"]
    finish_command(queue, "first.blend: no such file")
    first, second = started_commands
    assert (first.output, first.format, first.preset) == (tmp_path / "first_renderflow", "exr", None)
    assert (second.output, second.format, second.preset) == (tmp_path / "--my frames", "png", "draft")
    assert (second.keyframe_samples, second.size, second.cycles_device, second.device) == (64, (32, 16), "OPTIX", "cpu")
    assert (first.run_scripts, second.run_scripts) == (False, True)
    queue.table.setCurrentItem(queue.table.topLevelItem(0))
    assert queue.details_label.text() == "first.blend: no such file"
    assert controls["size"].text() == ""


def test_every_choice_is_a_valid_flag():
    for name, labels in CHOICES.items():
        for value in filter(None, labels):
            flags = ShotSettings(output="out", **{name: value}).build_flags()
            assert getattr(build_parser().parse_args(["render", "scene.blend", *flags]), name) == value


def test_invalid_setting_fails_with_the_error_of_the_command(window, tmp_path):
    drop_files(window, tmp_path / "scene.blend")
    QTest.keyClicks(window.render_queue.form.controls["size"], "large")
    click_button(window.render_queue.start_button)
    process_events_until(window.render_queue.start_button.isEnabled)
    assert "expected WIDTHxHEIGHT" in window.render_queue.details_label.text()


def test_overwrite_applies_to_one_run_of_a_refused_shot(window, started_commands, tmp_path):
    queue = window.render_queue
    drop_files(window, tmp_path / "scene.blend")
    assert not queue.overwrite_button.isEnabled()
    click_button(queue.start_button)
    finish_command(queue, f"refusing to overwrite 0001.exr; {DEFAULT_REMEDY}")
    click_button(queue.overwrite_button)
    finish_command(queue)
    click_button(queue.start_button)
    assert [command.overwrite for command in started_commands] == [False, True, False]


def test_stored_queue_keeps_the_shots_of_two_windows_beside_a_damaged_one(open_window, tmp_path, capsys):
    windows = open_window(), open_window()
    for index, name in enumerate("abc"):
        drop_files(windows[index % 2], tmp_path / f"{name}.blend")
    (windows[1].render_queue.items[0].state_directory / ITEM_FILE_NAME).write_text('{"blend')
    assert [item.blend_path.stem for item in open_window().render_queue.items] == ["a", "c"]
    assert "skipping the queued shot" in capsys.readouterr().err
