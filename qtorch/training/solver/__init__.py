"""Least-squares fitting of a QSPKAN to near machine precision."""
