"""Fuzzy numbers and their arithmetic."""
