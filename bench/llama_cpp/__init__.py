"""The plug-in in a real llama-server."""
