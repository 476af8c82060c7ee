"""Prediction from trees that are stored flat.

Nodes are numbered depth first, tree after tree. A split's left child is therefore the next node,
and knowing which nodes are leaves is enough to recover the shape of every tree. Everything that is
used as an index is checked on input, since it may come from a file.
"""

include "predict/shape.pxi"  # passes up and down a tree
include "predict/router.pxi"  # from rows to leaves
include "predict/envelope.pxi"  # from rows to values that obey monotonic constraints
include "predict/quantiles.pxi"  # from sorted targets to quantiles
include "predict/shares.pxi"  # a forest's leaf as a distribution
include "predict/mixture.pxi"  # from a forest's nodes to distributions
include "predict/leaves.pxi"  # mixtures of sorted leaves, and the leaves of out-of-bag rows
include "predict/sums.pxi"  # add up boosted trees, and average quantiles over trees
include "predict/hashing.pxi"  # find rows that repeat
