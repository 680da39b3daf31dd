"""Patches the plugin loader of ParaView 5.11.0, which imports a function that Python 3.11 lacks.

This must run before any plugin loads. Python runs it at start-up if its directory is on PYTHONPATH.
"""

import inspect

vars(inspect).setdefault("getargspec", inspect.getfullargspec)
