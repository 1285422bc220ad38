"""Compiles ahead of need, in other processes. That is only ever a hint: any of it may fail."""
