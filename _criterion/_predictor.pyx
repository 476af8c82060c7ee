"""Prediction from trees that are stored flat.

Nodes are numbered depth first, tree after tree, so a split's left child is the next node and
which nodes are leaves fixes the whole shape. Everything that is used as an index is checked on
the way in, since it may come from a file.
"""

include "shape.pxi"  # passes up and down a tree
include "router.pxi"  # from rows to leaves
include "quantiles.pxi"  # from sorted targets to quantiles
include "shares.pxi"  # a forest's leaf as a distribution
include "mixture.pxi"  # from a forest's leaves to distributions
include "twins.pxi"  # rows that are copies of each other
