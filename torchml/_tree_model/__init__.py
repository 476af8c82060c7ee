"""What the estimators that are made of trees share, between `Model` and the engine."""
