"""Kernel facilities: processes, locks and inotify. `portable.py` stands in for some elsewhere."""

import sys

IS_LINUX = sys.platform == "linux"
