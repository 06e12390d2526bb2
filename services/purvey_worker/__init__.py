"""The Celery application and the sweeper."""
