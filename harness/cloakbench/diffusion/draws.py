"""Random draws that depend on what they are for, and on nothing else."""

import hashlib
import json
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Draws:
    """The streams of one stage's batch of images: one CPU generator per image and purpose.

    Row i of a draw comes from the stream of `images[i]`, so an image gets the same numbers in any batch, on any
    device and worker. A stream continues from call to call.
    """

    seed: int
    dataset: str
    subject: str
    stage: str
    images: tuple[str, ...] = ()
    _streams: dict[tuple[str, str], torch.Generator] = field(default_factory=dict, repr=False, compare=False)

    def of(self, images: Iterable[object]) -> "Draws":
        """The same streams, for a batch of these images."""
        return replace(self, images=tuple(map(str, images)))

    def restarted(self) -> "Draws":
        """Streams that give the same numbers again from their beginning."""
        return replace(self, _streams={})

    def ahead(self) -> "Draws":
        """Copies that give the numbers which these streams will give next."""
        return replace(self, _streams={key: stream.clone_state() for key, stream in self._streams.items()})

    def within(self, part: str) -> "Draws":
        """Streams of their own, for a part of this stage."""
        return replace(self, stage=f"{self.stage}/{part}", _streams={})

    def __getitem__(self, rows: slice) -> "Draws":
        return self.of(self.images[rows])

    def generators(self, purpose: str) -> list[torch.Generator]:
        for image in self.images:
            if (image, purpose) not in self._streams:
                name = json.dumps([self.seed, self.dataset, self.subject, self.stage, image, purpose])
                seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])
                self._streams[image, purpose] = torch.Generator().manual_seed(seed)
        return [self._streams[image, purpose] for image in self.images]

    def normal(self, purpose: str, like: Tensor) -> Tensor:
        return self._stack([torch.randn(like.shape[1:], generator=g) for g in self.generators(purpose)], like)

    def uniform(self, purpose: str, like: Tensor) -> Tensor:
        """In [-1, 1)."""
        return self._stack([2 * torch.rand(like.shape[1:], generator=g) - 1 for g in self.generators(purpose)], like)

    def integers(self, purpose: str, stop: int, like: Tensor) -> Tensor:
        """One per image, from 0 to `stop` - 1."""
        return self.choices(purpose, dict.fromkeys(self.images, range(stop)), like)

    def choices(self, purpose: str, options: Mapping[str, Sequence[int]], like: Tensor) -> Tensor:
        """One per image, from that image's options."""
        pairs = zip((options[image] for image in self.images), self.generators(purpose), strict=True)
        return self._stack([torch.tensor(own[int(torch.randint(len(own), (), generator=g))]) for own, g in pairs], like)

    def common(self, purpose: str) -> torch.Generator:
        """The stream for what is drawn once for all images."""
        return self.of(["all"]).generators(purpose)[0]

    @contextmanager
    def as_global(self, purpose: str) -> Iterator[None]:
        """Seed torch's, NumPy's and Python's own generators for a while, for code that takes none."""
        seed, states = (
            int(torch.randint(2**32, (), generator=self.common(purpose))),
            (random.getstate(), np.random.get_state()),
        )
        with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
            for seeded in (torch.manual_seed, np.random.seed, random.seed):
                seeded(seed)
            try:
                yield
            finally:
                random.setstate(states[0])
                np.random.set_state(states[1])

    def _stack(self, rows: Sequence[Tensor], like: Tensor) -> Tensor:
        if len(like) not in (1, len(rows)):
            raise ValueError(f"draws for {len(rows)} images do not fit a batch of {len(like)}")
        return torch.stack(list(rows)).to(like.device, non_blocking=like.is_cuda)  # or the host would wait for the GPU
