"""What `shunter run` shows, as it goes and when it ends."""
