"""The spool folder: how files are dropped, picked up, rejected and answered."""
