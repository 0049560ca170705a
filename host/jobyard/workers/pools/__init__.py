"""Which run goes to which worker, and how many workers there are."""
