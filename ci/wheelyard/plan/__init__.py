"""Settings, compatibility tables and cells, as plain values."""
