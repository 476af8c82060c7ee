"""The build of the split search that suits this processor. Every build gives the same bits."""

import torch

if torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512"):
    import torchml._criterion_avx2 as criterion
else:
    import torchml._criterion as criterion  # type: ignore[no-redef]

__all__ = ["criterion"]
