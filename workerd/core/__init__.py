"""Rules and data, with no I/O. Everything else imports from here."""
