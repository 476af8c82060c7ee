"""The code that makes models work as torch modules and with tensors."""
