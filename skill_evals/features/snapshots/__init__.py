"""Small files to commit that say how a skill behaved, and what has changed since."""
