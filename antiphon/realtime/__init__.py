"""WebSocket sessions: state machines without I/O, and one driver."""
