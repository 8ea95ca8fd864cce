"""Reports on usage and feedback, and the audit log, as JSON or CSV."""
