"""Telephone lines under a call: SIP with RTP, and Twilio's Media Streams."""
