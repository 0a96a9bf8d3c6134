"""Deciding how a scan becomes attenuation: its kind of data, flats, darks and blank frames."""
