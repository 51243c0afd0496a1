"""Paged PyTorch models, against the least time that the machine allows."""
