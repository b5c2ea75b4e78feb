"""The gallery, the rules of identity and their storage: tracks in, names out."""
