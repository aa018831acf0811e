"""Matching of people across videos by face and voice, and their speech statistics."""
