"""The console. A page only translates: the operation that it calls does the work, and checks access."""
