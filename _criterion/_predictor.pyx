"""Prediction from trees that are stored flat.

Nodes are numbered depth first, tree after tree, so a split's left child is the next node and
which nodes are leaves fixes the whole shape. Everything that is used as an index is checked on
the way in, since it may come from a file.
"""

include "predict/shape.pxi"  # passes up and down a tree
include "predict/router.pxi"  # from rows to leaves
include "predict/envelope.pxi"  # from rows to values that obey monotonic constraints
include "predict/quantiles.pxi"  # from sorted targets to quantiles
include "predict/shares.pxi"  # a forest's leaf as a distribution
include "predict/mixture.pxi"  # from a forest's nodes to distributions
include "predict/leaves.pxi"  # the same for sorted leaves, and rows out of bag
include "predict/sums.pxi"  # add up boosted trees, and average quantiles over trees
include "predict/hashing.pxi"  # find rows that repeat
