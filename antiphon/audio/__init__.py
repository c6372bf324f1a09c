"""Sound as arrays: decoding, resampling, PCM and G.711, log-mel and voice activity."""
