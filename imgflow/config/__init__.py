"""Recipes and `key=value` settings, checked once and turned into typed objects."""
