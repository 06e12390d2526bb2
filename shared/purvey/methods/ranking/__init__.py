"""Ranking suppliers and services on several criteria."""
