"""Merge an adapter and its base into one ordinary model, for `taskdesc merge`."""

import shutil
from pathlib import Path

import torch

from data_builders.errors import TaskDescError
from data_builders.publishing import hub
from data_builders.store.folder import PROMPT, TRAINED_ON, OutputFolder
from data_builders.store.records import MODEL_FILES
from data_builders.support.files import Folder
from data_builders.support.terminal import say
from hf_taskdesc.models import memory
from hf_taskdesc.models.adapters import merged, towers
from hf_taskdesc.models.encodings import TEXT_MARKS, add_turn_end
from hf_taskdesc.models.fingerprint import files_fingerprint
from hf_taskdesc.models.pretrained import ModelSource, load_weights, locate
from hf_taskdesc.prompts.text import TextEncoding
from hf_taskdesc.run.model_card import write_merged_card
from hf_taskdesc.run.upload import upload_merged
from hf_taskdesc.settings.built_ins import MARK
from hf_taskdesc.settings.predictor_parts import ModelSettings, PromptSettings
from hf_taskdesc.store import runs

_MERGED_FROM = "merged_from"  # a key of the record


def merge_adapter(
    run_dir: Folder,
    output_dir: Folder,
    *,
    dtype: str | None = None,
    trust_remote_code: bool = False,
    push_to_hub: str | None = None,
    private: bool = False,
) -> Path:
    """Fold an adapter into its base model, as `taskdesc merge` does. `dtype` is the base's own by default.

    The base is never quantised here, even after QLoRA: merging into 4 bits would round the adapter away.
    `push_to_hub` names a repo for the result, which may have been merged earlier.
    """
    if private and not push_to_hub:
        raise TaskDescError("private is for an upload. Name its repo with push_to_hub.")
    folder = OutputFolder(Path(output_dir).expanduser(), "merge")
    folder.stored()  # refuses a foreign folder before a lock is put into it
    source = locate(ModelSettings(model_name_or_path=str(run_dir), trust_remote_code=trust_remote_code))
    if not source.is_adapter:
        raise TaskDescError(f"{run_dir} holds a whole model and no adapter, so there is nothing to merge.")
    dtype = dtype or str(source.config.dtype or "float32").removeprefix("torch.")
    origin = f"{files_fingerprint(source.name)} in {dtype}"
    with hub.hub_errors(f"Cannot create {push_to_hub} on the Hub", "Or leave out push_to_hub."):
        repo = push_to_hub and hub.create_repo(push_to_hub, "model", private or None)
    with folder.claimed():
        # config.json comes last, so a folder without it was interrupted.
        if not (folder.stored() and (folder.path / "config.json").exists()):
            _merge(source, folder, getattr(torch, dtype), origin)
            say(f"Merged {run_dir} into {source.base}: {folder.path}")
        elif not (repo and folder.read().get(_MERGED_FROM) == origin):
            raise TaskDescError(f"{folder.path} already holds a merged model. Choose another output_dir.")
        if repo:
            upload_merged(folder, repo)
    return folder.path


def _merge(source: ModelSource, folder: OutputFolder, dtype: torch.dtype, origin: str) -> None:
    needed = source.skeleton().num_parameters() * dtype.itemsize
    memory.check(source.base, needed, torch.device("cpu"), "Merge on a larger machine, or pass --dtype bfloat16.")
    options = {"dtype": dtype, "device_map": {"": "cpu"}}
    model, tokenizer = merged(load_weights(source, options, is_trainable=False, dequantise=True)), source.tokenizer()
    if tokenizer.init_kwargs.get(MARK) in filter(None, TEXT_MARKS):
        encoding = TextEncoding(tokenizer, PromptSettings(), 0)
        encoding.begin_training()  # an adapter of an earlier release was saved without its template
        add_turn_end(model.generation_config, encoding)
    # `taskdesc eval` reads what the model was trained on.
    training = runs.training_record(source.name) or {}
    inherited = {key: value for key, value in training.items() if not key.startswith(("kind", "files"))}
    with folder.writing(MODEL_FILES, whole=True, **inherited | {_MERGED_FROM: origin}) as staged:
        model.save_pretrained(staged)
        tokenizer.save_pretrained(staged)
        if towers(model):
            source.copy_processor(staged)
        write_merged_card(staged, source)
        for name in (TRAINED_ON, PROMPT) if training else ():
            if path := runs.file_of_run(source.name, None, name):
                shutil.copyfile(path, staged / name)
