"""Rows that are later than all training rows: their forecasts, and the errors that those make."""
