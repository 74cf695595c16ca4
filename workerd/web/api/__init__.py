"""The endpoints of the API, a file for each subject. Importing one registers its endpoints."""

from workerd.web.api import daemon, jobs, lists, openapi, rejected, submit, verbs

__all__ = ["daemon", "jobs", "lists", "openapi", "rejected", "submit", "verbs"]
