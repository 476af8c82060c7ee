"""Import the build of the split search that suits this CPU. All builds give identical results."""

import numpy as np

_SIMD = np.show_config("dicts")["SIMD Extensions"]
_FOUND = {*_SIMD.get("baseline", ()), *_SIMD.get("found", ())}

# NumPy 2.4 gave these sets of instructions the second of their two names.
if {"AVX512_SKX", "X86_V4"} & _FOUND:
    import torchml._criterion_avx512 as criterion
elif {"AVX2", "X86_V3"} & _FOUND:
    import torchml._criterion_avx2 as criterion  # type: ignore[no-redef]
else:
    import torchml._criterion as criterion  # type: ignore[no-redef]

__all__ = ["criterion"]
