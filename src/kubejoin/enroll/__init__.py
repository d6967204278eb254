"""Turns a target and a secret into verified credentials: discovery, bootstrap tokens and the CSR client."""
