"""Evidence about agent skills."""
