"""libpager beside other offloaders and loaders."""
