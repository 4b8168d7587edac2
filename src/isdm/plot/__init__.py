"""Figures of a fit. Matplotlib is imported when the first is drawn."""
