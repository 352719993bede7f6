"""Offer the instruction-induction tasks of Honovich et al. (2022), under descriptions that say more or less."""
