"""A linear model's errors on held-out rows, from which its quantiles and intervals come.

`sampling.py` chooses the rows. `leave_one_out.py` finds their errors from the fit's own factor,
and `refitting.py` by fitting folds. `repeats.py` finds the rows that share their features.
`held_out.py` keeps the errors for each way in which a row can be new.
"""
