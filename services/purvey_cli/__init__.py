"""The purvey command."""
