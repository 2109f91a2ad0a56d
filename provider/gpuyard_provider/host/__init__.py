"""Probes of the machine: its devices, its disks, its networks and its load."""
