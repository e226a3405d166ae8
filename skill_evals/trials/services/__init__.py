"""Serves a case's services to one trial, from outside its box."""
