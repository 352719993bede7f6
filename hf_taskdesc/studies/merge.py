"""An adapter and its base → one ordinary model."""

import shutil
from dataclasses import replace
from pathlib import Path

from data_builders.errors import TaskDescError
from data_builders.files import Folder, staging
from data_builders.terminal import say
from hf_taskdesc import runs
from hf_taskdesc.config.settings import ModelSettings
from hf_taskdesc.models.pretrained import load_pretrained, locate
from hf_taskdesc.reporting.model_card import write_merged_card


def merge_adapter(
    run_dir: Folder, output_dir: Folder, *, dtype: str | None = None, trust_remote_code: bool = False
) -> Path:
    """Fold an adapter into its base model, as `taskdesc merge` does. `dtype` is the base's own by default.

    The base is never quantised here, even after QLoRA: merging into 4 bits would round the adapter away.
    """
    folder = Path(output_dir).expanduser()
    runs.check_unused(folder)
    source = locate(ModelSettings(model_name_or_path=str(run_dir), trust_remote_code=trust_remote_code))
    if not source.is_adapter:
        raise TaskDescError(f"{run_dir} holds a whole model and no adapter, so there is nothing to merge.")
    wanted = dtype or str(source.config.dtype or "float32").removeprefix("torch.")
    source = replace(source, settings=replace(source.settings, dtype=wanted))  # type: ignore[arg-type]
    model = load_pretrained(source, "cpu").merge_and_unload(safe_merge=True)

    folder.mkdir(parents=True, exist_ok=True)
    with staging(folder, ".merging-") as staged:
        model.save_pretrained(staged)
        source.tokenizer().save_pretrained(staged)
        write_merged_card(staged, source.base)
        if record := runs.record_of_model(Path(source.name)):  # `taskdesc eval` reads what it was trained on
            runs.write_json(staged / runs.RUN, record)
        for path in sorted(staged.iterdir(), key=lambda path: path.name == "config.json"):
            shutil.move(path, folder)
    say(f"Merged {run_dir} into {source.base}: {folder}")
    return folder
