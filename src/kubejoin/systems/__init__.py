"""Each system that kubejoin can join: its target, issuer, layout and advice."""
