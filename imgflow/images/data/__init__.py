"""Decoding, the cache, splits and augmentation."""
