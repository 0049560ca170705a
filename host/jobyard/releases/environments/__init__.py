"""Installing a release's dependencies."""
