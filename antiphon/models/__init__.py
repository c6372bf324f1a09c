"""Forward passes and weight loading."""
