"""Find, quantise and load pretrained models and adapters, and explain why that failed if it does."""

import inspect
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import GatedRepoError, RevisionNotFoundError
from safetensors import SafetensorError
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    BitsAndBytesConfig,
    GenerationConfig,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file

from data_builders.errors import TaskDescError, first_line
from data_builders.store.records import PROCESSOR_FILES
from data_builders.support.files import cannot_be_hub_id
from data_builders.support.terminal import status
from hf_taskdesc.models import memory, precision
from hf_taskdesc.models.adapters import add_lora, load_adapter, towers, without_adapter
from hf_taskdesc.models.fingerprint import check_weights
from hf_taskdesc.settings.predictor_parts import ModelSettings
from hf_taskdesc.settings.run_parts import AdapterSettings

Device = str | torch.device

_SMALL = "To try the command with a small model, pass --model_name_or_path HuggingFaceTB/SmolLM2-135M-Instruct."


@dataclass(frozen=True)
class ModelSource:
    """The location and configuration of a model. For an adapter, `base` is the model that it adapts."""

    settings: ModelSettings
    name: str
    base: str
    base_revision: str | None
    config: PreTrainedConfig
    adapter: dict[str, Any] | None = None  # its adapter_config.json

    @property
    def is_adapter(self) -> bool:
        """Whether `name` holds an adapter, and no whole model."""
        return self.base != self.name

    @property
    def is_quantised(self) -> bool:
        """Whether the base was published with quantised weights."""
        return bool(getattr(self.config, "quantization_config", None))

    @property
    def width(self) -> int:
        """The width of the model's residual stream, or 0 where its config has another name for that."""
        return getattr(self.config.get_text_config(), "hidden_size", 0)

    def tokenizer(self) -> PreTrainedTokenizerBase:
        """Load the model's tokenizer. An adapter that has none of its own gets its base's."""
        with _explained(self.name):
            own = not self.is_adapter or _file(self.name, "tokenizer_config.json", self.settings.model_revision)
            name, revision = (self.name, self.settings.model_revision) if own else (self.base, self.base_revision)
            return AutoTokenizer.from_pretrained(
                name, revision=revision, trust_remote_code=self.settings.trust_remote_code
            )

    def skeleton(self, adapter: AdapterSettings | None = None) -> PreTrainedModel:
        """Build the model on the meta device, where it has every shape and takes no memory."""
        with _explained(self.base), memory.unsharded(), torch.device("meta"):
            model = model_class(self).from_config(self.config, trust_remote_code=self.settings.trust_remote_code)
            if hasattr(self.config, "quantization_config"):  # a part of the config may have taken the whole's place
                model.config.quantization_config = self.config.quantization_config
            _freeze_towers(model)
            return add_lora(model, adapter) if adapter and (adapter.use_peft or self.is_adapter) else model

    def copy_processor(self, folder: Path) -> None:
        """Copy the files that prepare the base's images or sounds, if it has any."""
        for name in PROCESSOR_FILES if self.config.get_text_config() is not self.config else ():
            if path := _file(self.base, name, self.base_revision):
                shutil.copyfile(path, folder / name)


def locate(settings: ModelSettings) -> ModelSource:
    """Find a model and, if it is an adapter, its base. Only configuration files are read."""
    name = base = _absolute(str(settings.model_name_or_path))
    revision, adapter = settings.model_revision, None
    with _explained(name):
        if adapter_file := _file(name, "adapter_config.json", revision):
            adapter = json.loads(Path(adapter_file).read_text())
            base, revision = adapter["base_model_name_or_path"], adapter.get("revision")
    base = _absolute(base)
    with _explained(base):
        config = AutoConfig.from_pretrained(base, revision=revision, trust_remote_code=settings.trust_remote_code)
    return ModelSource(settings, name, base, revision, config, adapter)


def model_class(source: ModelSource) -> Any:
    """Return the class to load with: the causal one, unless there is none, or an adapter was made on the other."""
    if type(source.config) not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return AutoModelForCausalLM
    causal = MODEL_FOR_CAUSAL_LM_MAPPING.get(type(source.config), None)
    if causal and causal is not MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING[type(source.config)] and source.is_adapter:
        from peft import load_peft_weights

        names = load_peft_weights(source.name, "cpu", revision=source.settings.model_revision)
        return (
            AutoModelForImageTextToText if any(".language_model." in each for each in names) else AutoModelForCausalLM
        )
    return AutoModelForCausalLM if causal else AutoModelForImageTextToText


def load_pretrained(source: ModelSource, device: Device, training: AdapterSettings | None = None) -> PreTrainedModel:
    """Load a model onto the device, after checking that it fits in memory.

    With `training`, any adapter that it has is trainable, and there must be room for a new one that is wanted.
    """
    settings, device = source.settings, torch.device(device)
    dtype = weights_dtype(source, device, training)
    if training and source.is_quantised and not (training.use_peft or source.is_adapter):
        raise TaskDescError(f"{source.base} has quantised weights, which cannot be trained. Set use_peft.")
    is_sharded = training is not None and memory.is_sharded()
    if is_sharded:
        if settings.load_in_4bit or settings.load_in_8bit or source.is_quantised:
            raise TaskDescError("Quantised weights cannot be sharded. Use accelerate_configs/ddp.yaml for QLoRA.")
        skeleton = source.skeleton(training)
        to_score = memory.estimate(skeleton, settings, weights_dtype(source, device, None), False)
        memory.check(source.base, to_score, device, memory.SCORED_WHOLE)
        memory.check_host(source.base, memory.estimate(skeleton, settings, dtype, False))
    else:
        needed = memory.estimate(source.skeleton(training), settings, dtype, training is not None)
        memory.check(source.base, needed, device)
        if training:
            status(f"Training needs about {needed / 1e9:.3g} GB before activations.")
    quantisation = None if source.is_quantised else _quantisation(settings, dtype)
    options: dict[str, object] = {"dtype": dtype, "attn_implementation": settings.attn_implementation}
    if quantisation:
        options["quantization_config"] = quantisation
    if not is_sharded:  # straight to the device, and not through the host's memory
        options["device_map"] = {"": device}
    return load_weights(source, options, is_trainable=training is not None)


def load_weights(
    source: ModelSource, options: Mapping[str, object], is_trainable: bool, dequantise: bool = False
) -> PreTrainedModel:
    """Load the model, inside its adapter if the source is one. `options` are for `from_pretrained`."""
    place = {"revision": source.base_revision, "trust_remote_code": source.settings.trust_remote_code}
    for name in {source.name, source.base}:
        check_weights(Path(name))
    with _explained(source.base):
        model, found = model_class(source).from_pretrained(
            source.base, **{**options, **place}, output_loading_info=True
        )
    precision.keep_4_bit_layout(model)
    if missing := sorted(found["missing_keys"]):
        raise TaskDescError(f"{source.base} lacks {len(missing):,} of its weights, such as {missing[0]}.")
    if model.config.get_text_config() is model.config and source.config.get_text_config() is not source.config:
        status(f"Loading only the language model of {source.base}. A model that is saved from it is text-only.")
    if dequantise and getattr(model, "is_quantized", False):
        model = _dequantised(model, source.base)
    _make_saveable(model)
    _freeze_towers(model)
    if not source.is_adapter:
        return model
    with _explained(source.name):
        return load_adapter(model, source.name, source.settings.model_revision, is_trainable)


def weights_dtype(source: ModelSource, device: torch.device, training: AdapterSettings | None) -> torch.dtype:
    """Choose the dtype in which the weights are loaded."""
    wanted = source.settings.dtype
    # Small updates would vanish in 16-bit weights, and float16 needs loss scaling, which a CPU does not do.
    needs_32_bits = training and (device.type == "cpu" or not (training.use_peft or source.is_adapter))
    if needs_32_bits and wanted in ("auto", "float16"):
        return torch.float32
    return getattr(torch, precision.scoring_dtype(device, source.width) if wanted == "auto" else wanted)


def takes_logits_to_keep(model: PreTrainedModel) -> bool:
    """Return whether a model can compute logits at some positions only. Some would silently ignore the request."""
    return "logits_to_keep" in inspect.signature(type(without_adapter(model)).forward).parameters


def _absolute(name: str) -> str:
    """Make a folder's path absolute, since an adapter records its base and must find it from any working directory."""
    path = Path(name).expanduser()
    if path.is_dir():
        if not any((path / file).exists() for file in ("config.json", "adapter_config.json")):
            raise TaskDescError(f"{name} holds no model: it has neither config.json nor adapter_config.json.")
        return str(path.resolve())
    if cannot_be_hub_id(name):
        raise TaskDescError(f"The model is missing: there is no folder {name}. Give a model's folder, or a Hub id.")
    return name


def _file(name: str, file: str, revision: str | None) -> str | None:
    quiet = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    return cached_file(name, file, revision=revision, **quiet)


def _quantisation(settings: ModelSettings, dtype: torch.dtype) -> BitsAndBytesConfig | None:
    if not (settings.load_in_4bit or settings.load_in_8bit):
        return None
    if not find_spec("bitsandbytes"):
        raise TaskDescError("Quantised models need bitsandbytes. Run `pip install bitsandbytes`.")
    return BitsAndBytesConfig(
        load_in_4bit=settings.load_in_4bit,
        load_in_8bit=settings.load_in_8bit,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )


def _dequantised(model: PreTrainedModel, name: str) -> PreTrainedModel:
    try:
        return model.dequantize()
    except NotImplementedError as error:
        raise TaskDescError(
            f"{name} was published in a quantised form that cannot be undone, and merging into that would round the "
            "adapter away. Serve the adapter beside its base."
        ) from error


def _freeze_towers(model: PreTrainedModel) -> None:
    for name in towers(model):
        model.get_submodule(name).requires_grad_(False)


def _make_saveable(model: PreTrainedModel) -> None:
    """Vicuna sets a temperature with sampling off, and transformers refuses to save that."""
    try:
        model.generation_config.validate(strict=True)
    except ValueError:
        kept = ("bos_token_id", "eos_token_id", "repetition_penalty", "no_repeat_ngram_size", "suppress_tokens")
        model.generation_config = GenerationConfig(**{key: getattr(model.generation_config, key) for key in kept})


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except TaskDescError:
        raise
    except (OSError, ValueError, KeyError, ImportError, SafetensorError) as error:
        raise TaskDescError(f"Cannot load the model '{name}': {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    """transformers wraps the Hub's answer in errors that blame the network."""
    chain = [error]
    while cause := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(cause)
    statuses = {getattr(getattr(link, "response", None), "status_code", None) for link in chain}
    if any(isinstance(link, RevisionNotFoundError) for link in chain):
        return "the Hub has no such revision of it. Check model_revision."
    if any(isinstance(link, GatedRepoError) for link in chain):
        return f"it is gated. Accept its terms on its Hub page, and run `hf auth login`. {_SMALL}"
    if 403 in statuses:
        return f"it is no folder here, and the Hub refused it (403): it is missing, gated or blocked. {_SMALL}"
    if statuses & {401, 404}:
        return "it is missing. It is no folder here, and the Hub has no such model. If it is private, `hf auth login`."
    if "trust_remote_code" in str(error):
        return "it comes with Python code of its own. If you trust that code, pass --trust_remote_code."
    if "couldn't connect" in str(error):
        return "it is not in the cache, and the Hub cannot be reached. Check the network, or give a local folder."
    if "Unrecognized configuration class" in str(error):
        return "it is not a causal language model."
    return first_line(error)
