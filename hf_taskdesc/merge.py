"""Merge an adapter and its base into one ordinary model, for `taskdesc merge`."""

import shutil
from dataclasses import replace
from pathlib import Path

from data_builders.errors import TaskDescError
from data_builders.files import Folder
from data_builders.store.folder import PROMPT, TRAINED_ON, OutputFolder
from data_builders.store.records import MODEL_FILES
from data_builders.terminal import say
from hf_taskdesc.models.adapters import merged
from hf_taskdesc.models.encodings import TEXT_MARKS, add_turn_end
from hf_taskdesc.models.pretrained import load_pretrained, locate
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.run.model_card import write_merged_card
from hf_taskdesc.settings.built_ins import MARK
from hf_taskdesc.settings.predictor_parts import ModelSettings, PromptSettings
from hf_taskdesc.store import runs


def merge_adapter(
    run_dir: Folder, output_dir: Folder, *, dtype: str | None = None, trust_remote_code: bool = False
) -> Path:
    """Fold an adapter into its base model, as `taskdesc merge` does. `dtype` is the base's own by default.

    The base is never quantised here, even after QLoRA: merging into 4 bits would round the adapter away.
    """
    folder = OutputFolder(Path(output_dir).expanduser(), "merge")
    _check_free(folder)
    source = locate(ModelSettings(model_name_or_path=str(run_dir), trust_remote_code=trust_remote_code))
    if not source.is_adapter:
        raise TaskDescError(f"{run_dir} holds a whole model and no adapter, so there is nothing to merge.")
    wanted = dtype or str(source.config.dtype or "float32").removeprefix("torch.")
    source = replace(source, settings=replace(source.settings, dtype=wanted))  # type: ignore[arg-type]
    # `taskdesc eval` reads what the model was trained on.
    training = runs.training_record(source.name) or {}
    inherited = {key: value for key, value in training.items() if not key.startswith(("kind", "files"))}

    with folder.claimed():
        _check_free(folder)
        model, tokenizer = merged(load_pretrained(source, "cpu")), source.tokenizer()
        if tokenizer.init_kwargs.get(MARK) in filter(None, TEXT_MARKS):
            encoding = TextEncoding(tokenizer, PromptSettings(), 0)
            encoding.begin_training()  # an adapter of an earlier release was saved without its template
            add_turn_end(model.generation_config, encoding)
        with folder.writing(MODEL_FILES, whole=True, **inherited) as staged:
            model.save_pretrained(staged)
            tokenizer.save_pretrained(staged)
            write_merged_card(staged, source.base)
            for name in (TRAINED_ON, PROMPT) if training else ():
                if path := runs.file_of_run(source.name, None, name):
                    shutil.copyfile(path, staged / name)
    say(f"Merged {run_dir} into {source.base}: {folder.path}")
    return folder.path


def _check_free(folder: OutputFolder) -> None:
    """Refuse a folder that holds a finished merge. `config.json` comes last, so one without it was interrupted."""
    if folder.stored() and (folder.path / "config.json").exists():
        raise TaskDescError(f"{folder.path} already holds a merged model. Choose another output_dir.")
