"""Where the UNet looks in the prompt. Fused attention kernels do not give that out, so it is computed beside them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from diffusers.models.attention_processor import Attention
from torch import Tensor

from cloakbench.diffusion.model import Model
from cloakbench.errors import InputError


@contextmanager
def cross_attention(model: Model, coarseness: int) -> Iterator[list[Tensor]]:
    """Collects the probabilities, N × heads × places × tokens, of every prediction.

    They are from the layers at 1/`coarseness` of the latent's side, or from the coarsest if there is no such layer.
    """
    unet, last = model.unet, len(model.unet.down_blocks) - 1
    depths = [*enumerate(unet.down_blocks), (last, unet.mid_block), *enumerate(unet.up_blocks[::-1])]
    layers = [(2**depth, m) for depth, block in depths for name, m in block.named_modules() if name.endswith("attn2")]
    scales = {scale for scale, _ in layers}
    wanted = coarseness if coarseness in scales else max(scales)
    maps, queries = list[Tensor](), list[Tensor]()

    def after_keys(layer: Attention, *call: Tensor) -> None:
        q, k = (p.float().unflatten(2, (layer.heads, -1)).transpose(1, 2) for p in (queries.pop(), call[-1]))
        maps.append((layer.scale * q @ k.mT).float().softmax(dim=-1))

    with ExitStack() as hooks:
        for layer in (layer for scale, layer in layers if scale == wanted):
            hooks.enter_context(layer.to_q.register_forward_hook(lambda *call: queries.append(call[-1])))
            hooks.enter_context(layer.to_k.register_forward_hook(partial(after_keys, layer)))
        yield maps


def token_positions(model: Model, prompt: str, words: str) -> slice:
    """Where `words` first stand among the prompt's tokens, which begin with a start token."""
    tokens, part = model.tokenizer.encode(prompt), model.tokenizer.encode(words, add_special_tokens=False)
    for start in range(len(tokens)):
        if part and tokens[start : start + len(part)] == part:
            return slice(start, start + len(part))
    raise InputError(f"The prompt {prompt!r} lacks {words!r}. Add it, or set dataset.NAME.identifier.")
