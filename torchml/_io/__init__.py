"""The flat form of a model, the file format and its migrations."""
