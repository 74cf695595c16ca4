"""What an app imports, behind the names in `workerd`. It needs only the standard library."""
