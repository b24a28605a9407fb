"""Recipes, presets and studies, as YAML."""
