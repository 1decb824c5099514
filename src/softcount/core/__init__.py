"""Errors, types, validation and parameter domains. Depends on no other softcount package."""
