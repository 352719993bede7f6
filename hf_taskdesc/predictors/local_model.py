"""Answer episodes with a model given by name. torch is imported, and the weights loaded, only once they are needed."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from data_builders.episodes import Episode
from data_builders.support.terminal import notice
from hf_taskdesc.models.fingerprint import model_fingerprint
from hf_taskdesc.predictors.predictor import Predictor
from hf_taskdesc.scoring.prediction import Prediction
from hf_taskdesc.settings.predictor_parts import PredictorSettings

if TYPE_CHECKING:
    from hf_taskdesc.data.run_data import Data
    from hf_taskdesc.models.pretrained import Device, ModelSource
    from hf_taskdesc.predictors.local import LocalPredictor
    from hf_taskdesc.prompts.encoding import Encoding


class LocalModel(Predictor):
    """The built-in predictor that runs `model_name_or_path` in this process."""

    def __init__(self, settings: PredictorSettings, device: "Device | None", run_data: "Data | None") -> None:
        self._settings, self._device, self._data = settings, device, run_data
        self._told = set(run_data.warnings if run_data else ())

    @cached_property
    def loaded(self) -> "LocalPredictor":
        """The predictor that holds the model's weights, which are loaded on first use."""
        from hf_taskdesc.models.loading import model_to_score
        from hf_taskdesc.models.precision import default_device
        from hf_taskdesc.predictors.local import LocalPredictor

        encoding = self._encoding  # its faults should not wait for the weights
        model = model_to_score(self._source, self._device or default_device())
        return LocalPredictor(model, encoding, self._settings.batch_size)

    def predict(self, episodes: Sequence[Episode], task_label: bool = False) -> Iterator[tuple[int, Prediction]]:
        yield from self.loaded.predict(episodes, task_label)
        self._tell_of(self.loaded.encoding)

    def fingerprint(self) -> str | None:
        return model_fingerprint(self._settings)

    def preview(self, episode: Episode) -> str:
        text = self._encoding.tokenizer.decode(self._encoding.prompt(episode).input_ids)
        self._tell_of(self._encoding)
        return text

    def count_tokens(self, episode: Episode) -> int:
        return len(self._encoding.prompt(episode).input_ids)

    @property
    def is_chat(self) -> bool:
        """Whether the model is asked through a chat template, and so ends its replies by itself."""
        return getattr(self._encoding, "form", None) == "chat"

    def _tell_of(self, encoding: "Encoding") -> None:
        for remark in set(encoding.remarks) - self._told:
            self._told.add(remark)
            notice(remark)

    @cached_property
    def _encoding(self) -> "Encoding":
        """The model's encoding, found without loading its weights."""
        from hf_taskdesc.models.encodings import encoding_for

        return encoding_for(self._source.tokenizer(), self._source.config, self._settings.prompt, self._data)

    @cached_property
    def _source(self) -> "ModelSource":
        from hf_taskdesc.models.pretrained import locate

        return locate(self._settings.model)
