"""Every setting and its type. The values are in `presets/`."""

import json
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from cloakbench.catalog import METRICS, Cell

Count = Annotated[int, Field(gt=0, strict=True)]
Steps = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NonNegative = Annotated[float, Field(ge=0, strict=True)]


def _levels(value: object) -> int:
    text = str(value).replace(" ", "").removesuffix("/255")
    if not (text.isdecimal() and int(text) <= 255):
        raise ValueError("a budget is a whole number of 8-bit levels from 0 to 255, such as 8 for 8/255")
    return int(text)


Budget = Annotated[int, BeforeValidator(_levels)]
Prompt = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelSettings(Section):
    source: Annotated[str, Field(min_length=1)]  # a hub id, a diffusers folder or a safetensors file
    revision: str | None = None
    layout: str | None = None  # where a single file's configuration and tokenizer come from
    prediction: Literal["epsilon", "v_prediction"] | None = None


class DatasetSettings(Section):
    instance_prompt: Annotated[Prompt, Field(min_length=1)]  # the victim trains on it and samples from it
    class_prompt: Prompt  # for prior preservation
    attack_prompt: Prompt  # for methods that do not assume the victim's prompt
    folder: Path | None = None

    @property
    def prompts(self) -> dict[str, str]:
        return self.model_dump(exclude={"folder"})


class TrainSettings(Section):
    steps: Steps
    instance_batch: Count
    class_batch: Count
    class_images: Count
    class_steps: Count  # denoising steps per class image
    prior_weight: NonNegative
    lr: NonNegative
    text_lr: NonNegative
    decay_share: Annotated[float, Field(ge=0, le=1)]  # the rates fall to 0 over this last part of the steps
    weight_decay: NonNegative
    max_grad_norm: Positive


class SampleSettings(Section):
    images: Count
    steps: Count
    guidance: Annotated[float, Field(ge=1)]


class Settings(Section):
    preset: str
    caveat: str  # printed with every result

    # The experiment
    seed: Annotated[int, Field(strict=True)]
    size: Annotated[int, Field(ge=16, le=2048, multiple_of=8)]
    precision: Literal["fp32", "bf16"]  # of the victim's forward passes; weights are always fp32
    dino_size: Annotated[int, Field(ge=28, le=1036, multiple_of=14)]
    model: ModelSettings
    train: TrainSettings
    sample: SampleSettings
    method: dict[str, dict[str, Any]]  # checked against each method's own `Settings`
    dataset: dict[str, DatasetSettings]

    # The selection
    methods: Annotated[list[str], Field(min_length=1)]
    datasets: Annotated[list[str], Field(min_length=1)]
    budgets: Annotated[list[Budget], Field(min_length=1)]
    adversaries: Annotated[list[str], Field(min_length=1)]
    metrics: Annotated[list[str], Field(min_length=1)]
    skip_unavailable_metrics: bool
    subjects: Count
    allow_fewer_subjects: bool
    until: Literal["protect", "score"]

    # The machine
    device: Annotated[str, Field(pattern=r"^(gpu|cpu|mps|cuda(:\d+)?)$")]
    threads: Steps  # per worker; 0 shares the cores between the workers
    micro_batch: Count
    weights: Path | None = None

    @property
    def cells(self) -> list[Cell]:
        grid = product(self.methods, self.datasets, self.budgets, self.adversaries)
        return sorted({Cell(*fields) for fields in grid})

    @property
    def active_metrics(self) -> list[str]:
        """The selected metrics that this run gets far enough to measure, in the catalog's order."""
        reached = {name for name in self.metrics if self.until == "score" or METRICS[name].kind == "perceptibility"}
        return [name for name in METRICS if name in reached]

    @property
    def shared(self) -> dict[str, Any]:
        """What two cells must have in common, besides the model and the data, to stand on one leaderboard."""
        return json.loads(
            self.model_dump_json(include={"preset", "seed", "size", "precision", "dino_size", "train", "sample"})
        )
