"""Load the relighter and its prompt classifier."""

from pathlib import Path

from ..checkpoints import find_adjacent_checkpoint, load_network, resolve_checkpoint
from ..config import PromptClassifierConfig, RelighterConfig
from ..file_names import PROMPT_CLASSIFIER_FILE_NAME, RELIGHTER_FILE_NAME
from .network import Relighter
from .prompt_classifier import PromptClassifier


def load_relighter(model: str | Path | None = None) -> Relighter:
    """Load the relighter from a file, a directory or a Hugging Face repository; by default, the bundled weights."""
    return load_network(resolve_checkpoint(model, RELIGHTER_FILE_NAME), RelighterConfig, Relighter, "relighter")


def load_prompt_classifier(model: str | Path | None = None) -> PromptClassifier:
    """Load the classifier in the directory of the relighter `model`, or else the bundled one."""
    path = find_adjacent_checkpoint(resolve_checkpoint(model, RELIGHTER_FILE_NAME), PROMPT_CLASSIFIER_FILE_NAME)
    return load_network(path, PromptClassifierConfig, PromptClassifier, "prompt classifier")
