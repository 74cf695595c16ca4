"""The processes that hold task code. They import only the standard library, since they may run on
an app's own Python.
"""
