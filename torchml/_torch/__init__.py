"""The side of a model that torch sees."""
