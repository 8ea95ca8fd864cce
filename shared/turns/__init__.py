"""A turn's row and its ending, which a worker, a gateway or the sweep may write."""
