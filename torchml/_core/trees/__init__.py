"""Growing, pruning and bagging trees."""
