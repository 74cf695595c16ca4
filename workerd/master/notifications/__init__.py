"""Tell people what is wrong. Only a catalog with `notify:` imports this."""
