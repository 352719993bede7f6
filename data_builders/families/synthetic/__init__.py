"""Generate the paper's synthetic task: r = (a·x ∘ b·y) mod p, with a description that bounds a and b."""
