"""Import the build of the split search that suits this CPU. All builds give identical results."""

import numpy as np

_SIMD = np.show_config("dicts")["SIMD Extensions"]

# NumPy 2.4 and later count AVX2 as a part of X86_V3.
if {"AVX2", "X86_V3"} & {*_SIMD.get("baseline", ()), *_SIMD.get("found", ())}:
    import torchml._criterion_avx2 as criterion
else:
    import torchml._criterion as criterion  # type: ignore[no-redef]

__all__ = ["criterion"]
