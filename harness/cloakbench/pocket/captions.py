"""Captions for the training pictures, and the tokenizer that knows their words."""

from collections.abc import Iterable
from random import Random

from tokenizers.pre_tokenizers import ByteLevel
from transformers import CLIPTokenizer

MAX_TOKENS = 16
# Words that mean nothing to the model, as DreamBooth's identifiers should.
IDENTIFIERS = ("sks", "zwx", "ohwx")
TEMPLATES = {
    "faces": ("a photo of {} person", "a photo of {} person", "a photo of a {} person", "a dslr photo of {} person"),
    "paintings": ("a painting of {} artwork", "a painting of {} artwork", "a photo of {} painting"),
}
BARE = {"faces": "a photo", "paintings": "a painting"}


def caption(kind: str, traits: Iterable[str], rng: Random) -> tuple[str, list[str]]:
    """A prompt that names a random part of the traits, and those of them that its identifier stands for."""
    if rng.random() < 0.15:
        return rng.choice(("", "", BARE[kind])), []
    share = rng.choice((0, rng.random(), 1, 1))
    named = [word for word in traits if rng.random() < share]
    rng.shuffle(named)
    template = rng.choice(TEMPLATES[kind])
    if rng.random() < 0.5:
        return template.format(" ".join(named)), []
    return template.format(rng.choice(IDENTIFIERS)), named


def make_tokenizer(traits: Iterable[str]) -> CLIPTokenizer:
    """CLIP's byte-pair tokenizer: any text is accepted, and each caption word is one token."""
    phrases = [*IDENTIFIERS, *traits, *(text.format("") for texts in TEMPLATES.values() for text in texts)]
    alphabet = sorted(ByteLevel.alphabet())
    tokens = [*alphabet, *(f"{letter}</w>" for letter in alphabet)]
    merges: list[tuple[str, str]] = []

    def build() -> CLIPTokenizer:
        vocab = {token: i for i, token in enumerate(dict.fromkeys([*tokens, "<|startoftext|>", "<|endoftext|>"]))}
        return CLIPTokenizer(vocab=vocab, merges=merges, model_max_length=MAX_TOKENS)

    for word in sorted(set(" ".join(phrases).split())):
        while len(pieces := build().tokenize(word)) > 1:
            merges.append((pieces[0], pieces[1]))
            tokens.append(pieces[0] + pieces[1])
    return build()
