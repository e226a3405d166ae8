"""An author's week on a plugin, counted in agents launched. The figures are in docs/evidence.md.

Each task loads its skill, reads one reference and writes what the two tell it to. Both real edits
change a score, and the benchmark stops unless a contender knows every score after every step. The
update of the harness is simulated: the same program reports a later version.
"""
