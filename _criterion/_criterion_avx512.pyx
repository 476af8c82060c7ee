"""The same source as `_criterion`, compiled for processors with AVX-512."""

include "_criterion.pyx"
