"""The operations that models are made of: a torch reference, and back ends that override it."""
