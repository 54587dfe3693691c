"""The commands `readkv calibrate` and `readkv eval`."""
