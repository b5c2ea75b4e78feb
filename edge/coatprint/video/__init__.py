"""Sources and decoders: packets in, frames out."""
