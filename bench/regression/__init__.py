"""This build of libpager beside another."""
