"""What all calls share, whether they come by WebRTC or by telephone."""
