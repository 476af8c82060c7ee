"""The engine: NumPy and the compiled kernels, with no estimators, tables or torch."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

# Rows by features, as floats. A category is its code, and what is missing is NaN.
Features: TypeAlias = np.ndarray | sparse.csr_array
# The code of a category that `fit` did not see. It is predicted as a missing value is.
UNSEEN = -1.0
