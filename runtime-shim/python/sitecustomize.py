"""Turns jitcache on, then gives way to the sitecustomize that this one shadows.

Every Python from 2.7 on must be able to read this file.
"""

import os
import sys

if sys.version_info >= (3, 9):  # noqa: UP036
    try:
        __import__("jitcache")._start()
    except Exception:
        pass

# Python 2 empties a module that nothing refers to.
module = sys.modules.pop(__name__)
folder = os.path.dirname(os.path.abspath(__file__))
ours = [(at, entry) for at, entry in enumerate(sys.path) if os.path.abspath(entry) == folder]
for at, _ in reversed(ours):
    del sys.path[at]
try:
    # If there is none, `site` ignores the error, as it does without us.
    __import__(__name__)
finally:
    # Compile workers get their PYTHONPATH from this list.
    for at, entry in ours:
        sys.path.insert(at, entry)
