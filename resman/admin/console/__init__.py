"""What the dashboard and the job page show."""
