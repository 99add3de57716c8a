"""Joins the sources of node results to the places where events go."""
