"""The one adapter over diffusers. Only this package knows about prediction types, latent scales and file formats."""

import logging
import os
import sys

# Through the `kernels` package, transformers and bitsandbytes (which diffusers imports) fetch compiled code from the
# hub and run it, and a checkpoint's config can ask for more. It would also make results depend on the network.
os.environ["USE_HUB_KERNELS"] = "NO"
sys.modules.setdefault("kernels", None)  # type: ignore[arg-type]
logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it would complain that `kernels` is missing
