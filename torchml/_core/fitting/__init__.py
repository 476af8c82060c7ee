"""Whole fits as plain functions: grow, choose by held-out loss, and calibrate."""
