"""The shared store. Only a catalog with `store:` imports this, and with it psycopg."""
