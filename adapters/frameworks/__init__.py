"""The frameworks in which an author's function may be written. Each is imported when named."""
