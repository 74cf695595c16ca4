"""The endpoints of the API, a file for each subject. Importing one registers its endpoints."""

from workerd.web.api import bulk, daemon, jobs, lists, openapi, rejected, submit, tasks, verbs

__all__ = ["bulk", "daemon", "jobs", "lists", "openapi", "rejected", "submit", "tasks", "verbs"]
