"""The processes that hold task code. They import only the standard library and setproctitle,
so that they stay small and an app's own version of any library wins.
"""
