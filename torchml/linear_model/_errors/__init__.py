"""A linear model's errors on held-out rows, from which its quantiles and intervals come.

`sampling.py` chooses the rows. `leave_one_out.py` computes their errors from the factorisation of
the full fit, and `refitting.py` computes them by cross-validation. `repeats.py` finds rows with
identical features. `held_out.py` stores the errors separately for each kind of row: one with new
features, one that repeats a training row, and one with an unseen category.
"""
