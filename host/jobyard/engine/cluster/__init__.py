"""This host as a member of the cluster."""
