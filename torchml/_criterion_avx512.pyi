from torchml._criterion import *  # noqa: F403
