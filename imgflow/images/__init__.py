"""Images: reading and caching, the U-Net, and FID and its relatives."""
