"""Why a model predicts what it does."""

from torchml.inspection._explain import Explanation, explain

__all__ = ["Explanation", "explain"]
