"""The saliency server."""
