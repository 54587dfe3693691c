"""What `readkv explain` prints and draws."""
