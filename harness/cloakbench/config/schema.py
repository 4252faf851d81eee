"""Every setting and its type. The values are in `presets/`."""

import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictBool

from cloakbench.catalog import CELL_TEST, METHODS, METRICS, PLAIN, TO_BE_MEASURED, Cell, Method
from cloakbench.config.methods import base_of

Count = Annotated[int, Field(gt=0, strict=True)]
Steps = Annotated[int, Field(ge=0, strict=True)]
Positive = Annotated[float, Field(gt=0, strict=True)]
NonNegative = Annotated[float, Field(ge=0, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
Guidance = Annotated[float, Field(ge=1, strict=True)]

# bf16 and fp16 are mixed precision over fp32 weights. The pure kinds round the weights themselves.
Precision = Literal["fp32", "bf16", "fp16", "pure-bf16", "pure-fp16"]
Selection = Literal["first", "consistent", "diverse", "mixed"]
Compile = Literal["off", "default", "reduce-overhead"]  # torch.compile's mode; the last adds CUDA graphs


def levels(value: object) -> int:
    text = str(value).replace(" ", "").removesuffix("/255")
    if whole := re.fullmatch(r"([0-9]+)(\.0+)?", text):
        if int(whole[1]) <= 255 and not (whole[2] and int(whole[1]) == 1):  # 1.0 could be the whole range
            return int(whole[1])
    elif re.fullmatch(r"0?\.[0-9]+", text):
        readings = f"{255 * float(text):.4g} levels on a scale of [0, 1], or {127.5 * float(text):.4g} on [-1, 1]"
        raise ValueError(f"that is ambiguous: {readings}. Give a whole number of 8-bit levels, such as 8 for 8/255")
    raise ValueError("a budget is a whole number of 8-bit levels from 0 to 255, such as 8 for 8/255")


def _shard(value: object) -> object:
    if isinstance(value, list | tuple):
        value = "/".join(map(str, value))
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", str(value))
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise ValueError("a shard is K/N with K from 1 to N, such as 2/8")
    return int(match[1]), int(match[2])


Shard = Annotated[tuple[int, int], BeforeValidator(_shard)]
Budget = Annotated[int, BeforeValidator(levels)]
Prompt = Annotated[str, AfterValidator(lambda text: " ".join(text.split()))]
Word = Annotated[Prompt, Field(min_length=1)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class ModelSettings(Section):
    source: Annotated[str, Field(min_length=1)]  # a hub id, a diffusers folder or a safetensors file
    revision: str | None = None
    layout: str | None = None  # where a single file's configuration and tokenizer come from
    prediction: Literal["epsilon", "v_prediction"] | None = None


class Prompts(Section):
    instance_prompt: Word  # the victim trains on it and samples from it
    class_prompt: Prompt  # for prior preservation
    attack_prompt: Prompt  # for methods that do not assume the victim's prompt


class DatasetSettings(Prompts):
    identifier: Word = "sks"  # the instance prompt's word for the subject
    quality_word: Prompt = ""  # the class in clip_iqac's prompts; by default the class prompt's last word
    faces: StrictBool = False  # whether the face metrics apply
    folder: Path | None = None
    layout: Literal["auto", "subjects", "vggface2", "wikiart"] = "auto"
    manifest: Path | None = None
    variant_of: str | None = None
    selection: Selection = "first"  # of the images to protect
    pool: Annotated[int, Field(ge=12, le=48, strict=True)] | None = None  # how many to select from

    @property
    def pool_size(self) -> int | None:
        """None if the images to protect are simply the subject's first."""
        return self.pool or (None if self.selection == "first" else 12)

    @property
    def prompts(self) -> dict[str, str]:
        word = self.quality_word or ("face" if self.faces else self.class_prompt.rpartition(" ")[2])
        return self.model_dump(include=set(Prompts.model_fields)) | {"quality_word": word}


class Optimizing(Section):
    steps: Steps
    optimizer: Literal["adamw", "adamw8bit"]
    lr: NonNegative
    text_lr: NonNegative
    decay_share: Share  # the rates fall to 0 over this last part of the steps
    weight_decay: NonNegative
    max_grad_norm: NonNegative  # 0 for no clipping


class TrainSettings(Optimizing):
    instance_batch: Count
    class_batch: Steps  # 0 for no prior preservation
    prior_weight: NonNegative

    # The class images, which the base model makes
    class_images: Count
    class_steps: Count  # denoising steps per image
    class_guidance: Guidance
    class_precision: Literal["fp32", "bf16"]
    class_jpeg: StrictBool  # as if they had been saved with Pillow's defaults


class Tuning(TrainSettings):
    rank: Count = 4  # LoRA's
    factors: tuple[Count, Count] = (64, 8)  # the shape of DiffuseKronA's first factor


class Adversary(Section):
    """How the images are misused. What it leaves out is as the protection assumed."""

    purifier: str | None = None
    purify: dict[str, Any] = {}  # checked against the purifier's own signature
    trainer: str = PLAIN
    train: Tuning
    model: ModelSettings | None = None
    victim: dict[str, Any] | None = None  # what that model turned out to be; unlike its path, this can be published
    identifier: Word | None = None
    instance_prompt: Prompt | None = None
    class_prompt: Prompt | None = None
    sample_prompts: list[Prompt] = []
    seed: Annotated[int, Field(strict=True)] | None = None
    clean_images: Annotated[int, Field(ge=0, le=4, strict=True)] = 0  # of the training images, the first ones


class SampleSettings(Section):
    images: Count
    steps: Count
    guidance: Guidance


class Settings(Section):
    preset: str
    caveat: str  # printed with every result

    # The experiment
    seed: Annotated[int, Field(strict=True)]
    size: Annotated[int, Field(ge=16, le=2048, multiple_of=8)]
    precision: Literal["fp32", "bf16"]  # of the victim's forward passes; weights are always fp32
    dino_size: Annotated[int, Field(ge=28, le=1036, multiple_of=14)]
    compare_with: Literal["references", "originals"]  # for fid and gen_psnr
    model: ModelSettings
    train: TrainSettings
    sample: SampleSettings
    method: dict[str, dict[str, Any]]  # checked against each method's own `Settings`
    dataset: dict[str, DatasetSettings]
    adversary: dict[str, Adversary]
    adversary_groups: dict[str, list[str]]
    method_files: list[Path] = []
    protected: dict[str, Path] = {}  # folders of other programs' images, by the name of their row

    # The selection
    methods: Annotated[list[str], Field(min_length=1)]
    datasets: Annotated[list[str], Field(min_length=1)]
    budgets: Annotated[list[Budget], Field(min_length=1)]
    adversaries: Annotated[list[str], Field(min_length=1)]
    metrics: Annotated[list[str], Field(min_length=1)]
    skip_unavailable_metrics: bool
    subjects: Count
    allow_fewer_subjects: bool
    split: Literal["report", "dev"] = "report"
    dev_from: Count = 50  # how many subjects come before the development split
    until: Literal["protect", "score"]
    shard: Shard | None = None

    # The machine
    device: Annotated[str, Field(pattern=r"^(gpu|cpu|mps|cuda(:\d+)?)$")]
    threads: Steps  # per worker; 0 shares the cores between the workers
    micro_batch: Count
    low_memory: StrictBool | None = None  # by default, on a GPU with less than 40 GB
    compile: Compile = "off"
    weights: Path | None = None

    @property
    def cells(self) -> list[Cell]:
        grid = product(self.methods, self.datasets, self.budgets, self.adversaries)
        return sorted({Cell(m, d, TO_BE_MEASURED if m in self.protected else b, a) for m, d, b, a in grid})

    def cells_among(self, nodeids: Iterable[str]) -> dict[str, Cell]:
        """The cells that these pytest ids stand for."""
        grid = {cell.id: cell for cell in self.cells}
        matches = (re.search(rf"::{CELL_TEST}\[(.+)\]", nodeid) for nodeid in nodeids)
        return {match.string: grid[match[1]] for match in matches if match and match[1] in grid}

    @property
    def active_metrics(self) -> list[str]:
        """The selected metrics that this run gets far enough to measure, in the catalog's order."""
        reached = {name for name in self.metrics if self.until == "score" or METRICS[name].kind != "generation"}
        return [name for name in METRICS if name in reached]

    @property
    def skipped(self) -> int:
        """How many of a dataset's subjects come before this run's."""
        return self.dev_from if self.split == "dev" else 0

    def metrics_of(self, dataset: str) -> list[str]:
        return [name for name in self.active_metrics if self.dataset[dataset].faces or not METRICS[name].faces_only]

    def family(self, dataset: str) -> str:
        """A variant shares its dataset's subjects and random draws, so that the two can be compared in pairs."""
        return self.dataset[dataset].variant_of or dataset

    def catalog_entry(self, method: str) -> Method:
        return METHODS[base_of(method, self.method[method])]

    def recipe(self, adversary: str) -> dict[str, Any]:
        """An adversary's settings as they are recorded. The plain one's are among the shared settings."""
        return {} if adversary == PLAIN else self.adversary[adversary].model_dump(mode="json", exclude={"model"})

    @property
    def shared(self) -> dict[str, Any]:
        """What two cells must have in common, besides the model and the data, to stand on one leaderboard."""
        names = {"preset", "seed", "size", "precision", "dino_size", "compare_with", "train", "sample"}
        return self.model_dump(mode="json", include=names)
