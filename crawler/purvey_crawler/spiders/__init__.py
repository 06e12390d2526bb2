"""The spiders: `site` reads a catalogue, and `logs` reads access logs."""
