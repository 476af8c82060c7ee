"""The same source as `_criterion`, compiled for processors with AVX2."""

include "_criterion.pyx"
