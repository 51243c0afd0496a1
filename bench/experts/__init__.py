"""Mixtures of experts, and the expert cache."""
