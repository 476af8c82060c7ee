"""Forecasts for rows later than all training rows, and the calibration of those forecasts."""
