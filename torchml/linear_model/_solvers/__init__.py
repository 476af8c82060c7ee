"""Ways to minimise ‖Xw - y‖² + alpha ‖scales * w‖². Each returns a `Solution`.

| Function | Works on | Suits |
|---|---|---|
| `solve_cholesky` | XᵀX and Xᵀy | tall X of modest condition |
| `solve_qr` | X and y | ill-conditioned X of full rank |
| `solve_svd` | X and y | any X |
| `solve_kernel` | XXᵀ and y | wide X |
| `solve_conjugate_gradients` | products with X | large sparse X |

X is (..., n, d), y (..., n, outputs), alpha (..., 1, 1) and scales (..., 1, d). They are all NumPy
arrays or all tensors, whose leading axes are tasks.

The first four solvers do not handle intercepts or weights. `summary.py` centres and weights the
rows for them, and compresses the rows to at most d. `direct.py` passes that summary to the fastest
of the four that is accurate, and `refinement.py` recovers the precision that the solver lost.
"""
