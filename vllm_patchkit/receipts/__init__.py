"""Proof from every node: each run leaves a receipt, and `audit` reads a job's."""
