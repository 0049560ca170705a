"""A change to plugins and jobs is drafted, validated, and then stored in one transaction."""
