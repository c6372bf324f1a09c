"""What operators and trainers do to a running engine: pause, sleep, swap weights, profile."""
