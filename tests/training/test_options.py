"""The options that `renderflow train` and `renderflow dataset` accept and reject."""

import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

from renderflow.cli.arguments.training import HYPERPARAMETER_FLAGS
from renderflow.cli.commands import build_parser
from renderflow.cli.training import dataset, train
from tests.helpers.commands import run_cli

REPOSITORY_ROOT = Path(__file__).parents[2]
TRAIN_COMMAND = "train data --validation validation"


def build_config(arguments):
    options = build_parser().parse_args(arguments)
    return {"dataset": dataset, "train": train}[options.command].build_config(options)


def find_documented_commands():
    """Yield the arguments of every `dataset` and `train` command line in the docs and the shell scripts."""
    paths = [*REPOSITORY_ROOT.glob("docs/**/*.md"), *REPOSITORY_ROOT.glob("[!.]*/**/*.sh")]
    for path in paths:
        text = path.read_text(encoding="utf-8").replace("\\\n", " ")
        for match in re.finditer(r"^(?:torchrun .* -m )?renderflow ((?:dataset|train) .*)", text, re.MULTILINE):
            # A shell variable stands for one value after these flags, and for whole options anywhere else.
            command = re.sub(r"(--assets|--exclude) \"?\$\S+", r"\1 value", match[1])
            yield [argument for argument in shlex.split(command, comments=True) if not argument.startswith("$")]


def test_every_documented_command_is_accepted():
    commands = list(find_documented_commands())
    assert len(commands) >= 10
    for arguments in commands:
        build_config(arguments)


@pytest.mark.parametrize(
    ("command", "expected_message"),
    [
        (f"{TRAIN_COMMAND} --loss l1", "--loss does not apply with --preset compact"),
        (f"{TRAIN_COMMAND} --reader-steps 5", "--reader-steps does not apply"),
        (f"{TRAIN_COMMAND} --wan wan --no-dino", "--no-dino, --wan do not apply"),
        (f"{TRAIN_COMMAND} --steps 0 --lpips-every 0", "--lpips-every does not apply with --steps 0"),
        (f"{TRAIN_COMMAND} --preset wan --keyframe-steps 5", "--keyframe-steps does not apply with --preset wan"),
        (f"{TRAIN_COMMAND} --preset wan --wan wan --model run", "--wan does not apply with --model"),
        (f"{TRAIN_COMMAND} --viewport --sigma 0", "--sigma does not apply with --viewport"),
        (f"{TRAIN_COMMAND} --viewport --uniform-times", "--uniform-times does not apply with --viewport"),
        (f"{TRAIN_COMMAND} --photos scene --start-share 1", "--start-share does not apply with --photos"),
        (f"{TRAIN_COMMAND} --relight --lpips-every 4", "--lpips-every does not apply with --relight"),
        ("dataset --viewport --still-share 0.5", "--still-share does not apply with --viewport"),
        ("dataset --photos scene --still-share 0", "--still-share does not apply with --photos"),
        ("dataset --clips 4 --first-clip 4", "--first-clip must be less than --clips (4), got 4"),
    ],
)
def test_inapplicable_option_is_rejected_before_any_work(tmp_path, capsys, command, expected_message):
    run_cli(*command.split(), "-o", tmp_path / "output", expected_status=1)
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "output").exists()


def test_every_hyperparameter_applies_to_a_task():
    applicable_options = set()
    for entry in train.TASKS.values():
        applicable_options |= {*(field.name for field in fields(entry.config_class)), *entry.extra_options}
    assert applicable_options == set(HYPERPARAMETER_FLAGS)


@pytest.mark.parametrize(
    ("command", "alias", "released_flag"),
    [
        *((TRAIN_COMMAND, *flags) for flags in HYPERPARAMETER_FLAGS.values() if len(flags) == 2),
        ("dataset", "--still-fraction", "--still-share"),
        ("dataset", "--reference-frames", "--true-frames"),
    ],
)
def test_alias_is_equivalent_to_the_released_flag(command, alias, released_flag):
    parser = build_parser()
    actual, expected = (parser.parse_args(f"{command} -o output {flag} 1".split()) for flag in (alias, released_flag))
    assert actual == expected


@pytest.mark.parametrize(
    "type_options",
    ["--still-share 0.2 --true-frames 3", "--dense", "--viewport", "--photos surface", "--photos scene", "--relight"],
)
def test_farm_workers_receive_the_same_config(type_options):
    options = build_parser().parse_args(f"dataset -o output --seed 7 --size 32x16 {type_options}".split())
    config = dataset.build_config(options)
    assert build_config(dataset.build_worker_arguments(options, config)) == config
