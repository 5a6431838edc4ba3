"""Renderers. They read saved results only."""
