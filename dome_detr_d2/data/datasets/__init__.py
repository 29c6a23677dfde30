"""Finds and reads labels, and divides them into splits."""
