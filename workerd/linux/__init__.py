"""Kernel facilities: processes, locks and inotify."""
