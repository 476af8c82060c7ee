"""Judging a fit by rows that it did not see: folds, ranks, choices and calibration."""
